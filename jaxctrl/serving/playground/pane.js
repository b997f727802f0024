// One side's text, token by token.
import { byId, element } from "./dom.js";

const NATS_OF_FULL_COLOUR = 2;
const PART = "bytes:";

function tokensOf({ logprobs }) {
  if (logprobs.content) {
    return logprobs.content.map(({ token, nats, losses, top_logprobs }) => (
      { text: token, nats, losses, others: top_logprobs.map((other) => [other.token, other.logprob]) }
    ));
  }
  return logprobs.tokens.map((text, place) => (
    { text, nats: logprobs.nats[place], losses: logprobs.losses[place], others: Object.entries(logprobs.top_logprobs[place]) }
  ));
}

function bytesOf(name) {
  if (!name.startsWith(PART)) return new TextEncoder().encode(name);
  return Uint8Array.from(name.slice(PART.length).split("\\x").slice(1), (hex) => parseInt(hex, 16));
}

function describe({ text, nats, losses, others }) {
  const facts = [`${JSON.stringify(text)} cost ${nats.toFixed(2)} nats`];
  if (losses.length) facts.push(`Loss before each update: ${losses.map((loss) => loss.toFixed(2)).join(", ")}`);
  const likeliest = others.filter(([other]) => !other.startsWith(PART)).sort((first, second) => second[1] - first[1]);
  facts.push(...likeliest.map(([other, logProb]) => `${JSON.stringify(other)} ${(100 * Math.exp(logProb)).toFixed(1)}%`));
  byId("token").querySelector("ul").replaceChildren(...facts.map((fact) => element("li", "", fact)));
}

export class Pane {
  constructor(id) {
    this.text = byId(id).querySelector(".text");
    this.status = byId(id).querySelector("small");
    this.remark = byId(id).querySelector(".error");
    this.text.addEventListener("keydown", ({ key, target }) => {
      const next = { ArrowLeft: target.previousElementSibling, ArrowRight: target.nextElementSibling }[key];
      if (next?.matches(".token")) next.focus();
    });
    this.begin("", "");
  }

  begin(prompt, status) {
    this.text.replaceChildren(element("span", "given", prompt));
    this.status.textContent = status;
    this.written = "";
    this.decoder = new TextDecoder("utf-8", { ignoreBOM: true });
    this.natsOfParts = 0;
    byId("token").querySelector("ul").replaceChildren();
  }

  add({ choices: [choice], unused_words: unused }) {
    if (choice.fills) this.addFills(choice);
    else tokensOf(choice).forEach((token) => this.addToken(token));
    this.written += choice.delta?.content ?? "";
    const cost = "kl" in choice ? `${choice.kl.toFixed(1)} nats` : "done";
    this.status.textContent = choice.finish_reason ? cost : "writing";
    if (unused) this.remark.textContent = `Too long to steer, and left out: ${unused.join(", ")}`;
  }

  // A character of several tokens is shown once, with their joint cost.
  addToken(token) {
    const text = this.decoder.decode(bytesOf(token.text), { stream: true });
    const nats = this.natsOfParts + token.nats;
    this.natsOfParts = text ? 0 : nats;
    if (!text) return;
    const shown = { ...token, text, nats, others: text === token.text ? token.others : [] };
    const span = element("span", "token", text);
    span.tabIndex = this.text.querySelector(".token") ? -1 : 0;
    span.style.setProperty("--shade", 0.6 * Math.min(nats / NATS_OF_FULL_COLOUR, 1) ** 0.5);
    for (const event of ["pointerenter", "focus"]) span.addEventListener(event, () => describe(shown));
    this.text.append(span);
  }

  addFills({ pieces, fills }) {
    pieces.forEach((piece, place) => {
      const isBetweenBlanks = place > 0 && place < fills.length;
      this.text.append(element("span", "given", piece || (isBetweenBlanks ? " " : "")));
      this.text.append(element("strong", "", fills[place] ?? ""));
    });
  }
}
