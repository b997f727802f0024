// The form's fields: as the page's address, and as the bodies of its two requests.
import { Refusal } from "./api.js";
import { byId } from "./dom.js";

const ALTERNATIVES = 5;
const USUAL_LENGTHS = { continue: 50, chat: 100 };
const OF_WRITING = ["starts_with", "ends_with", "only_words", "case", "regex", "schema"];
const COUNT = /(?:"[^"]*"|\/(?:\\.|[^/])*\/|[^,])+/g;

// The key is left out, so that a link can be shared.
const fields = () => [...byId("form").querySelectorAll("input, select, textarea")]
  .filter(({ id }) => id !== "key" && id !== "slider");
const chosen = new URLSearchParams(location.hash.slice(1));

export const isChosen = (id) => chosen.has(id);

export function remember(field) {
  if (!fields().includes(field)) return;
  chosen.set(field.id, field.type === "checkbox" ? (field.checked ? "on" : "") : field.value);
  history.replaceState(history.state, "", `#${chosen}`);
}

export function set(id, value) {
  byId(id).value = value;
  remember(byId(id));
}

export function restore() {
  for (const field of fields().filter(({ id }) => chosen.has(id))) {
    const value = chosen.get(field.id);
    if (field.type === "checkbox") field.checked = Boolean(value);
    else if (!field.options || [...field.options].some((option) => option.value === value)) field.value = value;
    if (value) field.closest("details")?.setAttribute("open", "");
  }
}

function typed(ids, convert = (text) => text) {
  const filled = ids.map(byId).filter((field) => !field.disabled && field.value.trim());
  return Object.fromEntries(filled.map((field) => [field.id, convert(field.value)]));
}

function rules() {
  const options = {
    ...typed(OF_WRITING),
    ...typed(["count"], (text) => (text.match(COUNT) ?? []).map((count) => count.trim()).filter(Boolean)),
  };
  if (byId("whole_sentences").checked) options.whole_sentences = true;
  try {
    if (options.schema) JSON.parse(options.schema);
  } catch (error) {
    throw new Refusal(`This is not valid JSON: ${error.message}`, "schema");
  }
  return options;
}

// At equal weights, a negative guide drowns a topic in half the texts.
const weighed = (list) => (byId("guides").value && !list.includes("@") ? `${list}@2` : list);

function steering() {
  const targets = { ...typed(["topics", "words"], weighed), ...typed(["guides"]) };
  const isSteered = Object.keys(targets).length > 0 || byId("model").selectedIndex > 0;
  const options = isSteered ? { ...typed(["method"]), ...typed(["budget", "strength"], Number) } : { method: "plain" };
  return { ...targets, ...options, ...typed(["require", "ban"]), model: byId("model").value, explain: true };
}

function prompted(task, messages) {
  const prompt = byId("prompt").value;
  if (task === "fill") return { template: prompt };
  if (task === "continue") return { prompt, stream: true, logprobs: ALTERNATIVES };
  return { messages, stream: true, logprobs: true, top_logprobs: ALTERNATIVES };
}

export function bodies(task, messages) {
  const common = { ...prompted(task, messages), seed: Number(byId("seed").value) };
  const plain = { ...common, model: byId("model").options[0].value, method: "plain" };
  const steered = { ...common, ...steering() };
  if (task === "fill") return { plain, steered };

  const { max_tokens: length } = typed(["max_tokens"], Number);
  if (length !== undefined && !(Number.isInteger(length) && length >= 1)) {
    throw new Refusal("Give a whole number of 1 or more, or leave it empty.", "max_tokens");
  }
  Object.assign(steered, rules());
  const usual = Math.min(USUAL_LENGTHS[task], Number(byId("max_tokens").max));
  plain.max_tokens = length ?? usual;
  steered.max_tokens = length ?? (steered.count || steered.schema ? null : usual);
  return { plain, steered };
}
