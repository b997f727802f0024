const ALTERNATIVES = 5;
const DARKEST_NATS = 2;
const NATS_OF_USUAL_STRENGTH = 10;
const ROUTES = { continue: "v1/completions", chat: "v1/chat/completions", fill: "v1/fills" };
const PROMPT_LABELS = { continue: "Prompt", chat: "Your message", fill: "A text with ___ or ___{2,6} for blanks" };
const FIELD_OF_PARAM = { messages: "prompt", template: "prompt" };

const byId = (id) => document.getElementById(id);
const history = [];
let running = new AbortController();
let lastTurn = null;

class Refusal extends Error {
  constructor({ message, param, code }) {
    super(message);
    this.field = code === "invalid_api_key" ? "key" : FIELD_OF_PARAM[param] ?? param;
  }
}

function element(tag, className, text) {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

async function ask(route, body, signal) {
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${byId("key").value}` };
  const response = await fetch(route, { method: body ? "POST" : "GET", body: JSON.stringify(body), headers, signal });
  if (!response.ok) throw new Refusal((await response.json()).error);
  return response;
}

async function* chunksOf(response) {
  if (!response.headers.get("Content-Type").startsWith("text/event-stream")) return yield await response.json();
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", read; !(read = await reader.read()).done; ) {
    const events = (rest + read.value).split("\n\n");
    rest = events.pop();
    for (const data of events.map((event) => event.slice("data: ".length))) {
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw new Refusal(chunk.error);
      yield chunk;
    }
  }
  throw new Error("The connection was lost before the text was whole.");
}

function typed(...ids) {
  return Object.fromEntries(ids.map((id) => [id, byId(id).value]).filter(([, value]) => value.trim()));
}

function plainBody(task) {
  const prompt = byId("prompt").value;
  const body = { model: byId("model").value, seed: Number(byId("seed").value) };
  if (task === "fill") return { ...body, template: prompt };
  Object.assign(body, { max_tokens: Number(byId("max_tokens").value), stream: true });
  if (task === "continue") return { ...body, prompt, logprobs: ALTERNATIVES };
  const messages = [...history, { role: "user", content: prompt }];
  return { ...body, messages, logprobs: true, top_logprobs: ALTERNATIVES };
}

function steering(task) {
  const targets = typed("topics", "guides", "words");
  const [hasTargets, budget] = [Object.keys(targets).length > 0, Number(byId("budget").value)];
  const options = { ...targets, ...typed("require", "ban") };
  Object.assign(options, hasTargets || byId("model").selectedIndex > 0 ? { budget } : { method: "plain" });
  // A budget is only a ceiling, so a larger one takes more strength to reach.
  if (hasTargets && budget > NATS_OF_USUAL_STRENGTH) options.strength = budget / NATS_OF_USUAL_STRENGTH;
  if (task === "fill") return options;
  Object.assign(options, typed("regex", "schema"), byId("whole_sentences").checked && { whole_sentences: true });
  try {
    return options.schema ? { ...options, schema: JSON.parse(options.schema) } : options;
  } catch (error) {
    throw new Refusal({ message: `The schema is not valid JSON: ${error.message}`, param: "schema" });
  }
}

function tokensOf({ logprobs }) {
  if (logprobs.content) {
    return logprobs.content.map(({ token, nats, top_logprobs }) => (
      { text: token, nats, others: top_logprobs.map((other) => [other.token, other.logprob]) }
    ));
  }
  return logprobs.tokens.map((text, place) => (
    { text, nats: logprobs.nats[place], others: Object.entries(logprobs.top_logprobs[place]) }
  ));
}

function describe({ text, nats, others }) {
  const likeliest = others.toSorted((first, second) => second[1] - first[1]);
  byId("token").querySelector("ul").replaceChildren(
    element("li", "", `${JSON.stringify(text)} cost ${nats.toFixed(2)} nats`),
    ...likeliest.map(([other, logProb]) => element("li", "", `${JSON.stringify(other)} ${(100 * Math.exp(logProb)).toFixed(1)}%`)),
  );
}

function addToken(text, token) {
  const span = element("span", "token", token.text);
  span.tabIndex = text.querySelector(".token") ? -1 : 0;
  span.style.setProperty("--shade", 0.7 * Math.min(token.nats / DARKEST_NATS, 1) ** 0.5);
  for (const event of ["pointerenter", "focus"]) span.addEventListener(event, () => describe(token));
  text.append(span);
}

function addFills(text, { pieces, fills }) {
  pieces.forEach((piece, place) => {
    const isBetweenBlanks = place > 0 && place < fills.length;
    text.append(element("span", "given", piece || (isBetweenBlanks ? " " : "")), element("strong", "", fills[place] ?? ""));
  });
}

function showError(error, fallback) {
  const field = error.field && byId(error.field);
  if (!field?.matches("input, select, textarea")) return void (fallback.textContent = error.message);
  if (field.ariaInvalid === "true") return;
  const note = Object.assign(element("span", "error beside", error.message), { id: `${field.id}-error`, role: "alert" });
  field.ariaInvalid = "true";
  field.setAttribute("aria-describedby", note.id);
  field.parentElement.hidden = false;
  field.after(note);
  if (field.closest("details")) byId("more").open = true;
}

function clearErrors() {
  document.querySelectorAll(".error.beside").forEach((note) => note.remove());
  document.querySelectorAll(".error").forEach((note) => (note.textContent = ""));
  document.querySelectorAll("[aria-invalid]").forEach((field) => (field.ariaInvalid = null));
}

async function write(side, task, body, signal) {
  const [text, status] = [side.querySelector(".text"), side.querySelector("small")];
  const isShaped = body.schema || body.regex;
  text.replaceChildren(element("span", "given", task === "continue" && !isShaped ? body.prompt : ""));
  status.textContent = "writing; a new kind of request is compiled first";
  let written = "";
  try {
    for await (const chunk of chunksOf(await ask(ROUTES[task], body, signal))) {
      const [choice] = chunk.choices;
      if (task === "fill") addFills(text, choice);
      else tokensOf(choice).forEach((token) => addToken(text, token));
      written += choice.delta?.content ?? "";
      status.textContent = !choice.finish_reason ? "writing" : "kl" in choice ? `${choice.kl.toFixed(1)} nats` : "done";
      if (chunk.unused_words) {
        side.querySelector(".error").textContent = `Too long to steer, and left out: ${chunk.unused_words.join(", ")}`;
      }
      if (!chunk.jaxctrl) continue;
      byId("recipes").hidden = false;
      for (const name of ["command", "python"]) byId(name).textContent = chunk.jaxctrl[name];
    }
    return written;
  } catch (error) {
    if (signal.reason === "replaced") return null;
    status.textContent = signal.aborted ? "stopped" : "failed";
    if (!signal.aborted) showError(error, side.querySelector(".error"));
    return null;
  }
}

async function writeBoth() {
  running.abort("replaced");
  const { signal } = (running = new AbortController());
  const task = byId("task").value;
  clearErrors();
  byId("reply").hidden = byId("recipes").hidden = true;
  try {
    if (!byId("model").length) await loadOffers();
    const [plain, options] = [plainBody(task), steering(task)];
    byId("stop").disabled = false;
    const [, reply] = await Promise.all([
      write(byId("plain"), task, { ...plain, model: byId("model").options[0].value, method: "plain" }, signal),
      write(byId("steered"), task, { ...plain, ...options, explain: true }, signal),
    ]);
    lastTurn = task === "chat" && reply !== null && [plain.messages.at(-1), { role: "assistant", content: reply }];
  } catch (error) {
    lastTurn = null;
    showError(error, byId("form-error"));
  }
  if (signal === running.signal) [byId("stop").disabled, byId("reply").hidden] = [true, !lastTurn];
}

function showHistory() {
  byId("history").hidden = !history.length;
  byId("history").replaceChildren(
    ...history.map(({ role, content }) => element("li", "", `${role === "user" ? "You" : "Model"}: ${content}`)),
  );
}

function showTask() {
  const task = byId("task").value;
  byId("prompt-label").textContent = PROMPT_LABELS[task];
  document.querySelectorAll("[data-writes]").forEach((row) => (row.hidden = task === "fill"));
  history.length = 0;
  showHistory();
}

async function loadOffers() {
  const { data, jaxctrl } = await (await ask("v1/models")).json();
  const names = { model: data.map(({ id }) => id), topics: jaxctrl.offers.topics, guides: jaxctrl.offers.labels };
  for (const [id, own] of Object.entries(names)) byId(id).append(...own.map((name) => new Option(name, name)));
  byId("topics").value = "music";
  byId("task").querySelector("[value=chat]").disabled = !jaxctrl.is_chat;
  if (jaxctrl.is_chat) [byId("task").value, byId("prompt").value] = ["chat", "How should I spend a free evening?"];
  showTask();
}

byId("form").addEventListener("submit", (event) => {
  event.preventDefault();
  writeBoth();
});
byId("prompt").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) writeBoth();
});
byId("again").addEventListener("click", () => {
  byId("seed").value = Number(byId("seed").value) + 1;
  writeBoth();
});
byId("reply").addEventListener("click", () => {
  history.push(...lastTurn);
  showHistory();
  byId("reply").hidden = true;
  byId("prompt").value = "";
  byId("prompt").focus();
});
byId("stop").addEventListener("click", () => running.abort());
byId("task").addEventListener("change", showTask);
byId("budget").addEventListener("input", () => (byId("budget-value").textContent = byId("budget").value));
byId("budget").addEventListener("change", writeBoth);
for (const text of document.querySelectorAll(".text")) {
  text.addEventListener("keydown", ({ key, target }) => {
    const next = { ArrowLeft: target.previousElementSibling, ArrowRight: target.nextElementSibling }[key];
    if (next?.matches(".token")) next.focus();
  });
}
loadOffers().catch((error) => showError(error, byId("form-error")));
