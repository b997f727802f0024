"""How often an outside judge finds that a MaskGAN's samples have their label, `positive` or `negative`.

python experiments/maskgan_labels.py RUN [--seed 0]
"""

import argparse

import protocol

import jaxctrl
from jaxctrl.evaluation.metrics.intervals import bootstrap, with_intervals
from jaxctrl.evaluation.scoring import SENTIMENT_JUDGE
from jaxctrl.models.classifier import Classifier


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("--samples", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    jaxctrl.configure_process()
    model = jaxctrl.load_maskgan(arguments.run)
    samples = model.sample(samples=arguments.samples, seed=arguments.seed)
    verdicts = Classifier(SENTIMENT_JUDGE)([sample.text for sample in samples], "positive", lambda _: None)
    agrees = [verdict.passed == (sample.label == "positive") for verdict, sample in zip(verdicts, samples, strict=True)]
    share = protocol.with_interval(with_intervals({"share": bootstrap(agrees, range(len(agrees)))}), "share", 100)
    perplexity = model.evaluate(samples=arguments.samples, seed=arguments.seed).sample_perplexity
    protocol.print_table([{"Samples": len(samples), "Have their label, %": share, "Perplexity": f"{perplexity:.0f}"}])
    print("", *(f"{sample.label}: {sample.text}" for sample in samples[:4]), sep="\n")


if __name__ == "__main__":
    main()
