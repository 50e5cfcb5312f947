// A page that chats and approves through `useChat`. README.md says how to run it.
import { useChat } from "@ai-sdk/react";
import { DefaultChatTransport, getToolName, isToolUIPart } from "ai";
import { lastAssistantMessageIsCompleteWithApprovalResponses } from "ai";
import { createRoot } from "react-dom/client";

// A real page takes its signed-in user's token from your identity provider.
const given = new URLSearchParams(location.hash.slice(1));
const server = given.get("server") ?? "http://127.0.0.1:8000";
const headers = { Authorization: `Bearer ${given.get("key")}` };
const api = `${server}/v1/ai-sdk/shop`;
const transport = new DefaultChatTransport({ api: `${api}?version=7`, headers });

sessionStorage.chat ??= crypto.randomUUID();
const stored = await fetch(`${api}/${sessionStorage.chat}/messages`, { headers }).then((one) => one.json());

function Part({ part, decide }) {
  if (part.type === "text") return <p>{part.text}</p>;
  if (!isToolUIPart(part)) return null;
  return (
    <p>
      <code>
        {getToolName(part)} {JSON.stringify(part.input)}
      </code>{" "}
      {part.state === "output-denied" && "Denied"}
      {part.state === "approval-requested" && (
        <>
          <button onClick={() => decide({ id: part.approval.id, approved: true })}>Approve</button>{" "}
          <button onClick={() => decide({ id: part.approval.id, approved: false })}>Deny</button>
        </>
      )}
    </p>
  );
}

function Chat() {
  const { messages, sendMessage, addToolApprovalResponse, status, error } = useChat({
    id: sessionStorage.chat,
    messages: stored.items,
    resume: true,
    transport,
    sendAutomaticallyWhen: lastAssistantMessageIsCompleteWithApprovalResponses,
  });
  const isBusy = status === "submitted" || status === "streaming";
  // The run outlives its connection, so Stop has to cancel it.
  const run = messages.at(-1)?.metadata?.run;
  const stop = () => fetch(`${server}/v1/runs/${run}/cancel`, { method: "POST", headers });
  return (
    <>
      {messages.map((message) => (
        <section key={message.id}>
          <b>{message.role === "user" ? "You" : "Shop"}</b>
          {message.parts.map((part, at) => (
            <Part key={at} part={part} decide={addToolApprovalResponse} />
          ))}
        </section>
      ))}
      {error && <p role="alert">{stored.detail ?? error.message}</p>}
      <form action={(form) => void sendMessage({ text: form.get("text") })}>
        <input name="text" aria-label="Message" required /> <button disabled={isBusy}>Send</button>{" "}
        <button type="button" onClick={stop} disabled={!(isBusy && run)}>
          Stop
        </button>
      </form>
    </>
  );
}

createRoot(document.querySelector("main")).render(<Chat />);
