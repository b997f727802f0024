"""The types of the keyword arguments. `make docs` writes this file from the declarations of the settings."""

from typing import Literal, TypedDict

from jaxctrl.option_types import (
    AnyMethod,
    AnyModel,
    AnySchema,
    Attributes,
    Avoided,
    Biases,
    ClassLabel,
    Heads,
    Location,
    Locations,
    Nats,
    PresetName,
    Scorers,
    Texts,
    Tools,
)


class RowOptions(TypedDict, total=False):
    """The keyword arguments of `Engine.submit`, which can differ by request."""

    adapter: Location
    anti_expert: Location
    ask: str | None
    attributes: Attributes
    avoid: Avoided
    ban: Locations
    budget: Nats
    candidates: int
    case: Literal["lower", "upper"] | None
    chat: bool | None
    choices: Texts
    code: str | None
    count: Texts
    count_repeated_words: bool
    date: str | None
    decay: bool
    ends_with: str | None
    expert: Location
    fast: bool
    frequency_penalty: float
    fusion: float
    greedy: bool
    guide_candidates: int
    guides: Locations
    heads: Heads
    horizon: int
    in_order: bool
    inflect: bool
    iterations: int
    keep: int | None
    kl_scale: float
    length: int
    length_includes_prompt: bool
    like: str | None
    log_probs: bool
    logit_bias: Biases
    logit_penalty: float
    method: AnyMethod
    min_dist: float
    min_length: int
    min_p: float
    norm_exponent: float
    only_words: Locations
    parallel_tool_calls: bool
    particles: int | None
    phrases: bool
    presence_penalty: float
    regex: str | None
    repetition_penalty: float
    require: Texts
    samples: int
    schema: AnySchema
    scorer: Scorers
    seed: int
    shortlist: int
    start_token: bool
    starts_with: str | None
    steered_tokens: int | None
    step_size: float
    stop: Texts
    stop_at_end: bool
    strength: float
    system: str | None
    tell_rules: bool
    temperature: float
    thinking: bool
    token_healing: bool
    tool_choice: str
    tools: Tools
    top_k: int
    top_layers: int
    top_p: float
    topics: Locations
    unlike: str | None
    vectors: Locations
    whole_sentences: bool
    window: int
    window_side: Literal["newest", "oldest"]
    words: Texts


class Options(TypedDict, total=False):
    """The keyword arguments of `generate`, `stream`, `fill`, `tune` and `Engine`."""

    adapter: Location
    anti_expert: Location
    ask: str | None
    attributes: Attributes
    avoid: Avoided
    backend: Literal["jaxctrl", "transformers"]
    ban: Locations
    batch_size: int | None
    budget: Nats
    candidates: int
    case: Literal["lower", "upper"] | None
    chat: bool | None
    choices: Texts
    code: str | None
    control: Location
    count: Texts
    count_repeated_words: bool
    date: str | None
    decay: bool
    dtype: Literal["float32", "bfloat16"]
    ends_with: str | None
    expert: Location
    fast: bool
    frequency_penalty: float
    fusion: float
    greedy: bool
    guide_candidates: int
    guides: Locations
    heads: Heads
    horizon: int
    in_order: bool
    inflect: bool
    iterations: int
    keep: int | None
    kl_scale: float
    length: int
    length_includes_prompt: bool
    like: str | None
    log_probs: bool
    logit_bias: Biases
    logit_penalty: float
    method: AnyMethod
    min_dist: float
    min_length: int
    min_p: float
    model: AnyModel
    norm_exponent: float
    only_words: Locations
    parallel_tool_calls: bool
    particles: int | None
    phrases: bool
    presence_penalty: float
    preset: PresetName | None
    regex: str | None
    repetition_penalty: float
    require: Texts
    samples: int
    schema: AnySchema
    scorer: Scorers
    seed: int
    shards: int
    shortlist: int
    start_token: bool
    starts_with: str | None
    steered_tokens: int | None
    step_size: float
    stop: Texts
    stop_at_end: bool
    strength: float
    system: str | None
    tell_rules: bool
    temperature: float
    thinking: bool
    token_healing: bool
    tool_choice: str
    tools: Tools
    top_k: int
    top_layers: int
    top_p: float
    topics: Locations
    unlike: str | None
    vectors: Locations
    whole_sentences: bool
    window: int
    window_side: Literal["newest", "oldest"]
    words: Texts


class FinetuneOptions(TypedDict, total=False):
    """The further keyword arguments of `finetune`."""

    batch_size: int
    dtype: Literal["float32", "bfloat16"]
    epochs: int
    kl_penalty: float
    kl_target: float
    learn_end: bool
    learning_rate: float | None
    length: int | None
    only: str | None
    rank: int
    save_every: int
    seed: int
    steps: int
    temperature: float


class ScriptOptions(TypedDict, total=False):
    """The keyword arguments of `run_pplm`."""

    bag_of_words: str | None
    class_label: ClassLabel
    cond_text: str
    decay: bool
    discrim: Literal["sentiment", "clickbait", "toxicity", "generic"] | None
    discrim_meta: Location
    discrim_weights: Location
    gamma: float
    gm_scale: float
    grad_length: int
    horizon_length: int
    kl_scale: float
    length: int
    num_iterations: int
    num_samples: int
    pretrained_model: Location
    sample: bool
    seed: int
    stepsize: float
    temperature: float
    top_k: int
    uncond: bool
    window_length: int
