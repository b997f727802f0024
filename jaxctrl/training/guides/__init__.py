"""The recipe of `guide train`: words, a value and a vector, and the trial that shows whether they steer."""
