"""The benchmarks by name."""

from jaxctrl.evaluation.benchmarks.chat import CHAT
from jaxctrl.evaluation.benchmarks.contract import Benchmark
from jaxctrl.evaluation.benchmarks.sentiment import SENTIMENT
from jaxctrl.evaluation.benchmarks.topics import TOPICS
from jaxctrl.evaluation.benchmarks.toxicity import TOXICITY

BENCHMARKS: dict[str, Benchmark] = {"sentiment": SENTIMENT, "topics": TOPICS, "toxicity": TOXICITY, "chat": CHAT}
