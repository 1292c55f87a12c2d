// The view Chat: a conversation to edit, the prompt that it becomes, and the template that makes it so.

import { walkable } from "./card.js";
import { ask, byId, copies, counted, element, fill, fillAsScrolled, refresher, showNotes, state } from "./common.js";
import { drawRun, drawToken, runsOf } from "./tokens.js";

const TOOLS = [{
  type: "function",
  function: {
    name: "get_weather",
    description: "Tells the weather in a city.",
    parameters: { type: "object", properties: { city: { type: "string", description: "Its name." } }, required: ["city"] },
  },
}];
// The fields of each kind of message, with their labels.
const THINKING = { reasoning_content: "Thinking (optional)" };
const KINDS = {
  system: { title: "System", fields: { content: "System prompt" } },
  user: { title: "User", fields: { content: "User's message" } },
  assistant: { title: "Assistant", fields: { ...THINKING, content: "Assistant's reply" } },
  call: { title: "Tool call", fields: { ...THINKING, name: "Tool's name", arguments: "Arguments, as JSON" } },
  tool: { title: "Tool result", fields: { content: "Tool's result" } },
};
const JINJA = /(\{\{.*?\}\}|\{%.*?%\}|\{#.*?#\})/s;
const JINJA_CLASSES = { "{": "jinja-value", "%": "jinja-statement", "#": "soft" };

const list = byId("messages");
const templates = []; // for each model, its templates by name
let listedModel = null;
let shown = { text: "", ids: [] };

export const refresh = refresher(byId("chat"), async () => {
  const model = state.model;
  templates[model] ??= await ask("templates");
  if (listedModel !== model) listTemplates(model);
  const chosen = byId("template").selectedIndex > 0 ? byId("template").value : null;
  byId("tools").hidden = !byId("use-tools").checked;
  try {
    shown = await ask("chat", { model, template: chosen, ...conversation() });
  } catch (error) {
    showTemplate(model, chosen ?? "default");
    throw error;
  }
  showTemplate(model, shown.template);
  showPrompt(shown, model);
});

export function start() {
  addMessage("system", { content: "You are a helpful assistant." });
  addMessage("user", { content: "What is the weather in Paris?" });
  byId("tools").value = JSON.stringify(TOOLS, null, 2);
  byId("chat").addEventListener("input", refresh);
  byId("add-message").addEventListener("click", ({ target }) => {
    if (!target.dataset.add) return;
    const added = target.dataset.add === "call" ? addToolCall() : addMessage(target.dataset.add, {});
    added.querySelector("textarea:last-of-type").focus();
    refresh();
  });
  walkable(byId("prompt"));
  walkable(byId("stops"));
  copies(byId("copy-prompt"), () => shown.text);
  copies(byId("copy-prompt-ids"), () => `[${shown.ids.join(", ")}]`);
}

function addMessage(kind, values) {
  const { title, fields } = KINDS[kind];
  const remove = element("button", "quiet", "×");
  remove.ariaLabel = remove.title = `Remove this message (${title})`;
  const item = element("li", "", element("h3", "", title), remove);
  item.dataset.kind = kind;
  for (const [name, label] of Object.entries(fields)) {
    const properties = { name, ariaLabel: label, placeholder: label, value: values[name] ?? "", rows: 1, dir: "auto" };
    item.append(Object.assign(element("textarea"), properties));
  }
  remove.addEventListener("click", () => {
    item.remove();
    byId("add-message").firstElementChild.focus();
    refresh();
  });
  if (kind === "system") list.prepend(item);
  else list.append(item);
  return item;
}

function addToolCall() {
  byId("use-tools").checked = true;
  const call = addMessage("call", { name: "get_weather", arguments: '{"city": "Paris"}' });
  addMessage("tool", { content: "18 °C and sunny" });
  return call;
}

/** The editor's contents, as the server takes them. */
function conversation() {
  let callId = "call00000"; // Mistral's templates want nine letters and digits
  const messages = [...list.children].map((item, index) => {
    const boxes = [...item.querySelectorAll("textarea")];
    const values = Object.fromEntries(boxes.map((box) => [box.name, box.value.toWellFormed()]));
    const message = { role: item.dataset.kind, content: values.content ?? "" };
    if (values.reasoning_content) message.reasoning_content = values.reasoning_content;
    if (message.role === "call") {
      callId = `call${String(index).padStart(5, "0")}`;
      message.role = "assistant";
      message.tool_calls = [{ id: callId, type: "function", function: { name: values.name, arguments: values.arguments } }];
    }
    if (message.role === "tool") message.tool_call_id = callId;
    return message;
  });
  if (messages.length === 0) throw new Error("The conversation is empty.\nAdd a message.");
  return {
    messages,
    tools: byId("use-tools").checked ? byId("tools").value : null,
    thinking: JSON.parse(byId("thinking").value),
    add_generation_prompt: byId("generation-prompt").checked,
  };
}

function showPrompt(answer, model) {
  const stopIds = answer.stops.map((stop) => stop.id);
  showNotes(byId("chat-notes"), answer.notes);
  byId("prompt-count").textContent = counted(answer.ids.length, "token");
  fillAsScrolled(byId("prompt"), runsOf(answer), (run) => {
    const drawn = drawRun(answer, run, model);
    drawn.classList.toggle("stop", run.last > run.first && stopIds.includes(answer.ids[run.first]));
    return drawn;
  }, 1000);
  const stops = answer.stops.map((stop) => drawToken(stop.piece, stop.id, model));
  fill(byId("stops"), stops.length ? stops : ["no token, so it runs to the limit of its length"]);
}

function listTemplates(model) {
  const names = Object.keys(templates[model]);
  fill(byId("template"), [new Option("as the runtime picks"), ...names.map((name) => new Option(name, name))]);
  byId("template").hidden = names.length < 2 && names[0] === "default";
  byId("template-panel").hidden = names.length === 0;
  listedModel = model;
}

function showTemplate(model, name) {
  const source = templates[model][name] ?? "";
  byId("template-used").textContent = byId("template").hidden ? "" : name;
  if (byId("template-source").textContent === source) return;
  const parts = source.split(JINJA).map((part, index) => (index % 2 ? element("span", JINJA_CLASSES[part[1]], part) : part));
  fill(byId("template-source"), parts);
}
