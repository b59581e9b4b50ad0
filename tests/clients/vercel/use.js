// Vercel's AI SDK, as use_defaults.py uses the others. The address is in OPENAI_BASE_URL.
import { openai } from "@ai-sdk/openai";
import { Output, generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const shared = {
  model: openai("tiny"),
  maxOutputTokens: 100,
  providerOptions: { openai: { store: false } },
};
const capital = { ...shared, prompt: "What is the capital of France?" };
const place = z.object({ city: z.enum(["Paris", "Rome", "Oslo"]) });
const asked = [];
const weather = tool({
  description: "Get the weather in a city.",
  inputSchema: place,
  execute: ({ city }) => {
    asked.push(city);
    return `In ${city} it is snowing.`;
  },
});

const chat = (await generateText(capital)).text;
const stream = [];
for await (const piece of streamText(capital).textStream) stream.push(piece);
const { output } = await generateText({ ...capital, output: Output.object({ schema: place }) });
const { text } = await generateText({
  ...shared,
  prompt: "What is the weather in Paris?",
  tools: { weather },
  prepareStep: () => (asked.length ? {} : { toolChoice: { type: "tool", toolName: "weather" } }),
  stopWhen: stepCountIs(2),
});
console.log(JSON.stringify({ chat, stream, structured: output.city, asked, answer: text }));
