// Shows each message beside the field that it is about, in the words of the page.
import { byId, element } from "./dom.js";

const labelOf = (field) => field.closest("label")?.querySelector("span").textContent;

function fieldOf(error) {
  const named = error.field && byId(error.field);
  if (named?.matches("label :is(input, select, textarea)")) return named;
  const mentions = [...document.querySelectorAll("[data-about]")]
    .filter((field) => field.value.trim())
    .map((field) => ({ field, place: error.message.search(new RegExp(field.dataset.about, "i")) }))
    .filter(({ place }) => place >= 0);
  return mentions.sort((first, second) => first.place - second.place)[0]?.field;
}

function inOurWords(message) {
  const options = /\b(max_tokens|starts_with|ends_with|only_words|whole_sentences|regex)\b/g;
  return message.replace(options, (name) => labelOf(byId(name)));
}

export function showError(error) {
  const field = fieldOf(error);
  if (field?.ariaInvalid === "true") return;
  const note = field ? element("span", "error beside", "") : byId("form-error");
  note.textContent = inOurWords(error.message);
  if (field) {
    Object.assign(note, { id: `${field.id}-error`, role: "alert" });
    field.ariaInvalid = "true";
    field.setAttribute("aria-describedby", note.id);
    field.parentElement.hidden = false;
    field.closest("details")?.setAttribute("open", "");
    field.after(note);
  }
  note.scrollIntoView({ block: "center" });
}

export function clearErrors() {
  document.querySelectorAll(".error.beside").forEach((note) => note.remove());
  document.querySelectorAll(".error").forEach((note) => (note.textContent = ""));
  for (const field of document.querySelectorAll("[aria-invalid]")) {
    field.ariaInvalid = null;
    field.removeAttribute("aria-describedby");
  }
}
