export const byId = (id) => document.getElementById(id);

export function element(tag, className, text) {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}
