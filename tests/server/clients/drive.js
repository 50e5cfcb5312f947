// Evaluates each line of its input among the real clients, and prints the value as a line of JSON.
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";
import { createOpenAI } from "@ai-sdk/openai";
import * as seven from "ai";
import * as six from "ai-6";
import { createOpenAI as createOpenAIForSix } from "openai-for-ai-6";
import { z } from "zod";

globalThis.AI_SDK_LOG_WARNINGS = false;
const sdks = { 6: six, 7: seven };

/** What `useChat` wraps, with plain state in place of React's. */
function newChat(version, api, key, id) {
  const sdk = sdks[version];
  const state = {
    status: "ready",
    messages: [],
    pushMessage: (message) => (state.messages = [...state.messages, structuredClone(message)]),
    popMessage: () => (state.messages = state.messages.slice(0, -1)),
    replaceMessage: (at, message) => (state.messages = state.messages.with(at, structuredClone(message))),
    snapshot: (value) => structuredClone(value),
  };
  const chat = new (class extends sdk.AbstractChat {})({
    id,
    state,
    transport: new sdk.DefaultChatTransport({ api, headers: { Authorization: `Bearer ${key}` } }),
    sendAutomaticallyWhen: (now) =>
      sdk.lastAssistantMessageIsCompleteWithApprovalResponses(now) ||
      sdk.lastAssistantMessageIsCompleteWithToolCalls(now),
    onFinish: () => chat.finished?.(),
  });
  // A decision returns before the request that it sets off has ended.
  chat.after = (act) => new Promise((resolve) => ((chat.finished = resolve), act()));
  return chat;
}

function newAgent(url, key, threadId) {
  const agent = new HttpAgent({ url, threadId, headers: { Authorization: `Bearer ${key}` } });
  agent.go = async (options) => {
    const events = [];
    await agent.runAgent(options, { onEvent: ({ event }) => void events.push(event) });
    return events;
  };
  agent.say = (content) => (agent.addMessage({ id: crypto.randomUUID(), role: "user", content }), agent.go());
  return agent;
}

function newModel(version, baseURL, apiKey) {
  return (version === 6 ? createOpenAIForSix : createOpenAI)({ baseURL, apiKey })("a");
}

Object.assign(globalThis, { sdks, z, newChat, newAgent, newModel });
for await (const line of createInterface({ input: process.stdin })) {
  const evaluated = (async () => ({ value: (await (0, eval)(`(async () => (${JSON.parse(line)}))()`)) ?? null }))();
  console.log(JSON.stringify(await evaluated.catch((error) => ({ error: String(error.stack) }))));
}
