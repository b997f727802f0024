"""What `/metrics` tells Prometheus."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class Metrics:
    """The server's counters, in a registry of their own."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.answers = Counter("jaxctrl_answers", "Answers, by HTTP status.", ["status"], registry=registry)
        self.tokens = Counter("jaxctrl_tokens", "Tokens of prompts, cached, and written.", ["side"], registry=registry)
        self.requests = Gauge("jaxctrl_open_requests", "Requests that run or wait.", registry=registry)
        self.running = Gauge("jaxctrl_running_samples", "Samples that have a slot.", registry=registry)
        self.waiting = Gauge("jaxctrl_waiting_rows", "Rows that wait for a slot.", registry=registry)
        self.prefixes = Gauge("jaxctrl_prefix_bytes", "The memory of kept prefixes.", registry=registry)
        self.first_piece = Histogram("jaxctrl_first_piece_seconds", "Until a request's first text.", registry=registry)
