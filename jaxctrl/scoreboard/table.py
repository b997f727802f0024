"""The benchmarks by name."""

from jaxctrl.scoreboard.chat import CHAT
from jaxctrl.scoreboard.contract import Benchmark
from jaxctrl.scoreboard.sentiment import SENTIMENT
from jaxctrl.scoreboard.topics import TOPICS
from jaxctrl.scoreboard.toxicity import TOXICITY

BENCHMARKS: dict[str, Benchmark] = {"sentiment": SENTIMENT, "topics": TOPICS, "toxicity": TOXICITY, "chat": CHAT}
