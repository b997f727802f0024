// Requests to the server, and its answers as chunks.
import { byId } from "./dom.js";

const FIELD_OF_PARAM = { messages: "prompt", template: "prompt" };
const UNREACHABLE = "The server does not answer. Check that it still runs, and write again.";

export class Refusal extends Error {
  constructor(message, field) {
    super(message);
    this.field = field;
  }
}

function refusalOf({ message, param, code }) {
  if (code !== "invalid_api_key") return new Refusal(message, FIELD_OF_PARAM[param] ?? param);
  return new Refusal(byId("key").value ? "That is not this server's key." : "This server needs its key.", "key");
}

// The schema goes as it was typed, since parsing it would round its large numbers.
function serialised({ schema, ...others }) {
  const text = JSON.stringify(others);
  return schema ? `${text.slice(0, -1)},"schema":${schema}}` : text;
}

async function reaching(work, signal) {
  try {
    return await work;
  } catch (error) {
    throw signal?.aborted ? error : new Error(UNREACHABLE);
  }
}

export async function ask(route, body, signal) {
  const key = byId("key").value.trim();
  if (/[^ -~]/.test(key)) throw refusalOf({ code: "invalid_api_key" });
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${key}` };
  const request = body ? { method: "POST", body: serialised(body) } : {};
  const response = await reaching(fetch(route, { ...request, headers, signal }), signal);
  if (!response.ok) throw refusalOf((await reaching(response.json(), signal)).error);
  return response;
}

export async function* chunksOf(response, signal) {
  if (!response.headers.get("Content-Type").startsWith("text/event-stream")) {
    yield await reaching(response.json(), signal);
    return;
  }
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  while (true) {
    const { done, value } = await reaching(reader.read(), signal);
    if (done) throw new Error("The connection was lost before the text was whole.");
    const events = (rest + value).split("\n\n");
    rest = events.pop();
    for (const event of events) {
      const data = event.slice("data: ".length);
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw refusalOf(chunk.error);
      yield chunk;
    }
  }
}
