// Writes a plain and a steered text whenever the form asks for them.
import { ask, chunksOf, Refusal } from "./api.js";
import { byId, element } from "./dom.js";
import { clearErrors, showError } from "./errors.js";
import { bodies, isChosen, remember, restore, set } from "./form.js";
import { Pane } from "./pane.js";

const ROUTES = { continue: "v1/completions", chat: "v1/chat/completions", fill: "v1/fills" };
const PROMPT_LABELS = { continue: "Prompt", chat: "Your message", fill: "A text with ___ or ___{2,6} for blanks" };
const USUAL_PROMPTS = {
  continue: "The weekend was",
  chat: "How should I spend a free evening?",
  fill: "The weekend was ___{2,6}, so we went ___{1,4}.",
};
const REPLACED = "replaced";

const panes = { plain: new Pane("plain"), steered: new Pane("steered") };
let running = new AbortController();
let chat = history.state?.chat ?? [];
let usualBudget;

function showChat(messages) {
  chat = messages;
  history.replaceState({ chat }, "");
  const isChat = byId("task").value === "chat";
  byId("history").hidden = byId("new-chat").hidden = !(isChat && chat.length);
  byId("history").replaceChildren(
    ...chat.map(({ role, content }) => element("li", role, `${role === "user" ? "You" : "Model"}: ${content}`)),
  );
  byId("history").scrollTop = byId("history").scrollHeight;
}

function showForm() {
  const task = byId("task").value;
  byId("prompt-label").textContent = PROMPT_LABELS[task];
  byId("write").textContent = task === "chat" ? "Send" : "Write";
  if (!isChosen("prompt")) byId("prompt").value = USUAL_PROMPTS[task];
  document.querySelectorAll("[data-writes]").forEach((row) => (row.hidden = task === "fill"));
  byId("topics").disabled = byId("words").value.trim() !== "";

  const budget = byId("budget").value;
  const usual = usualBudget === undefined ? "the default" : `${usualBudget === null ? "none" : `${usualBudget} nats`}, the default`;
  byId("budget-value").textContent = budget ? `${budget} nats` : usual;
  byId("usual-budget").hidden = !budget;
  byId("slider").value = budget || (usualBudget === null ? byId("slider").max : usualBudget ?? 40);
  showChat(chat);
}

function showRecipes(explained) {
  byId("recipes").hidden = false;
  for (const name of ["command", "python"]) byId(name).textContent = explained[name];
  if (!byId("budget").value) usualBudget = explained.budget;
  showForm();
}

async function loadOffers() {
  const { data, jaxctrl } = await (await ask("v1/models")).json();
  if (byId("model").length) return;
  const { topics, labels, methods } = jaxctrl.offers;
  const names = { model: data.map(({ id }) => id), topics, guides: labels, method: methods };
  for (const [id, own] of Object.entries(names)) byId(id).append(...own.map((name) => new Option(name, name)));
  byId("max_tokens").max = jaxctrl.limits.max_length;
  byId("task").querySelector("[value=chat]").disabled = !jaxctrl.is_chat;
  byId("task").value = jaxctrl.is_chat ? "chat" : "continue";
  byId("topics").value = "music";
  restore();
  showForm();
}

// Returns whether the server took the request.
async function write(pane, task, body, signal) {
  pane.begin(task === "continue" ? body.prompt : "", "writing; a new kind of request is compiled first");
  try {
    for await (const chunk of chunksOf(await ask(ROUTES[task], body, signal), signal)) {
      if (signal.aborted) throw new Error();
      pane.add(chunk);
      if (chunk.jaxctrl) showRecipes(chunk.jaxctrl);
      if (task === "chat" && pane === panes.steered) showChat([...body.messages, { role: "assistant", content: pane.written }]);
    }
  } catch (error) {
    if (signal.reason !== REPLACED) pane.status.textContent = signal.aborted ? "stopped" : "failed";
    if (!signal.aborted) showError(error);
    return signal.aborted;
  }
  return true;
}

// A message that is sent goes on from the chat. Otherwise the last one is answered again.
function nextMessages(sends) {
  const content = byId("prompt").value;
  const answered = chat.at(-1)?.role === "user" ? chat.slice(0, -1) : chat;
  if (content.trim() && (sends || !chat.length)) return { messages: [...answered, { role: "user", content }], sent: content };
  if (!chat.length) throw new Refusal("Type a message first.", "prompt");
  return { messages: chat.slice(0, chat.findLastIndex(({ role }) => role === "user") + 1) };
}

async function writeBoth(sends) {
  if (!byId("model").length) await loadOffers();
  const task = byId("task").value;
  const { messages, sent } = task === "chat" ? nextMessages(sends) : {};
  const { plain, steered } = bodies(task, messages);

  running.abort(REPLACED);
  running = new AbortController();
  const { signal } = running;
  const chatBefore = chat;
  if (sent) {
    set("prompt", "");
    showChat(messages);
  }
  byId("recipes").hidden = true;
  byId("stop").disabled = false;
  byId("steered").scrollIntoView({ block: "nearest" });
  const [isTaken] = await Promise.all([write(panes.steered, task, steered, signal), write(panes.plain, task, plain, signal)]);
  if (signal !== running.signal) return;
  byId("stop").disabled = true;
  if (sent && !isTaken) {
    set("prompt", byId("prompt").value || sent);
    showChat(chatBefore);
  }
}

function start({ sends }) {
  clearErrors();
  writeBoth(sends).catch(showError);
}

byId("form").addEventListener("submit", (event) => {
  event.preventDefault();
  start({ sends: true });
});
byId("form").addEventListener("input", ({ target }) => {
  if (target.id === "slider") set("budget", target.value);
  remember(target);
  showForm();
});
byId("prompt").addEventListener("keydown", (event) => {
  const isChat = byId("task").value === "chat";
  const sends = event.ctrlKey || event.metaKey || (isChat && !event.shiftKey);
  if (event.key !== "Enter" || event.isComposing || !sends) return;
  event.preventDefault();
  start({ sends: true });
});
byId("key").addEventListener("change", () => loadOffers().then(clearErrors, () => {}));
byId("again").addEventListener("click", () => {
  set("seed", Number(byId("seed").value) + 1);
  start({ sends: false });
});
// A tap where the handle already is changes nothing, and is still meant to write.
for (const name of ["pointerup", "keyup"]) {
  byId("slider").addEventListener(name, ({ key }) => {
    if (key && !/^(Arrow|Page|Home|End)/.test(key)) return;
    setTimeout(() => {
      set("budget", byId("slider").value);
      showForm();
      start({ sends: false });
    });
  });
}
byId("usual-budget").addEventListener("click", () => {
  set("budget", "");
  showForm();
  start({ sends: false });
});
byId("new-chat").addEventListener("click", () => {
  running.abort(REPLACED);
  Object.values(panes).forEach((pane) => pane.begin("", ""));
  byId("recipes").hidden = true;
  showChat([]);
  byId("prompt").focus();
});
byId("stop").addEventListener("click", () => running.abort());
for (const button of document.querySelectorAll("[data-copies]")) {
  button.addEventListener("click", async () => {
    const source = byId(button.dataset.copies);
    getSelection().selectAllChildren(source);
    await navigator.clipboard?.writeText(source.textContent); // Over plain HTTP, it is only selected.
  });
}
addEventListener("hashchange", () => location.reload());

restore();
showForm();
loadOffers().catch(showError);
