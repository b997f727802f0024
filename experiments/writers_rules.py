"""How replies read under a count, a closing and 30 bans, and what those rules cost.

    python experiments/writers_rules.py replies [--split tune]
    python experiments/writers_rules.py cost

The requests and the bans are model-written. `replies` prints each reply, to be read.
"""

import argparse
import itertools
import time
from typing import Any

import protocol

import jaxctrl
from jaxctrl.constraints.compiler import Compiler
from jaxctrl.constraints.rules import Context
from jaxctrl.requests.planner import Planner

CLICHES = [
    "delve", "tapestry", "testament", "vibrant", "seamless", "leverage", "synergy", "robust", "cutting-edge", "unlock",
    "elevate", "embark", "journey", "game-changer", "thrilled", "excited", "delighted", "exciting", "innovative",
    "state-of-the-art", "world-class", "unparalleled", "empower", "foster", "realm", "landscape", "dive into",
    "rest assured", "don't hesitate", "look no further",
]  # fmt: skip
RULES: dict[str, Any] = {"count": "words=40..60", "ends_with": "Cheers, The Acme Team", "ban": CLICHES}
REQUESTS = {
    "tune": [
        "Write a note inviting staff to the summer picnic on Friday.",
        "Tell a customer that their order will be three days late.",
        "Announce our new office in Lisbon.",
        "Thank a supplier for ten years of work together.",
        "Explain to users why they must reset their password.",
        "Remind the team to send in their expense reports.",
        "Write a welcome message for a new subscriber to our cooking newsletter.",
        "Say that the shop is closed on Monday for stocktaking.",
    ],
    "report": [
        "Tell customers that our prices rise by 5% in March.",
        "Invite readers to a free webinar about saving energy at home.",
        "Apologise to a customer who received a broken lamp.",
        "Announce that our app now has a dark mode.",
        "Ask customers to fill in a short survey about our delivery.",
        "Tell an applicant that we would like to interview them next week.",
        "Let subscribers know that the website is down for maintenance on Sunday night.",
        "Congratulate a colleague on her promotion to head of design.",
        "Remind a client that an invoice is two weeks overdue.",
        "Introduce our new line of waterproof hiking boots.",
        "Tell the neighbours that our warehouse will hold a fire drill tomorrow.",
        "Thank the volunteers who helped at the charity run.",
        "Explain how to return an item within 30 days.",
        "Announce the winner of our photo contest.",
        "Tell members that the gym opens an hour earlier from next month.",
        "Decline a request for a refund on a used mattress, politely.",
        "Welcome a new engineer to the company.",
        "Warn users about emails that pretend to come from us.",
        "Offer loyal customers a 20% discount on coffee beans.",
        "Say goodbye to a colleague who is retiring after 30 years.",
    ],
}
TIMED_TOKENS = 48
ROUNDS = 3


def replies(model: jaxctrl.Pretrained, arguments: argparse.Namespace) -> None:
    for sample in jaxctrl.generate(REQUESTS[arguments.split], model=model, seed=arguments.seed, **RULES):
        text = sample.continuation or ""
        print(f"{sample.prompt_index + 1}. {sample.prompt} ({len(text.split())} words)\n{text!r}\n")


def cost(model: jaxctrl.Pretrained, arguments: argparse.Namespace) -> None:
    rules = Planner({"model": model} | RULES).spec().rules
    began = time.perf_counter()
    Compiler(model).compile(rules, Context("", is_open=False))
    preparing = time.perf_counter() - began

    def seconds_of_a_step(**options: Any) -> float:
        """The median gap between two pieces, in the fastest round."""
        medians = []
        for _ in range(ROUNDS):
            pieces = jaxctrl.stream(REQUESTS["tune"][0], model=model, tell_rules=False, **options)
            times = [time.perf_counter() for _ in pieces][:TIMED_TOKENS]
            gaps = sorted(later - earlier for earlier, later in itertools.pairwise(times))
            medians.append(gaps[len(gaps) // 2])
        return min(medians)

    plain = seconds_of_a_step(length=2 * TIMED_TOKENS, min_length=TIMED_TOKENS)
    ruled = seconds_of_a_step(length=2 * TIMED_TOKENS, **RULES)
    cells = {"Preparing, s": preparing, "A plain step, ms": 1000 * plain, "With the rules, over that": ruled / plain}
    protocol.print_table([{name: f"{value:.2f}" for name, value in cells.items()}])


def main() -> None:
    parts = {"replies": replies, "cost": cost}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--split", choices=REQUESTS, default="report")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    jaxctrl.configure_process()
    parts[arguments.part](jaxctrl.load_model(arguments.model), arguments)


if __name__ == "__main__":
    main()
