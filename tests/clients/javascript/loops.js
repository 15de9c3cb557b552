// The tool loop of ../loops.py, as each JavaScript SDK's users would write it.
// Usage: node loops.js CLIENT JOB, where JOB is JSON. Prints the model's answer to each question, as JSON.

const job = JSON.parse(process.argv[3]);
const region = "us-east-1";
const [name, description] = ["tide_table", "Gives the time of high water."];
const tideTable = ({ port }) => `High water at ${port} is at noon.`;

const loops = {
  async "openai-js"() {
    const { default: OpenAI } = await import("openai");
    const client = new OpenAI({ baseURL: `${job.url}/v1`, apiKey: job.key, defaultHeaders: job.headers });
    const tool = { name, description, parameters: job.schema, function: tideTable, parse: JSON.parse };
    let messages = [{ role: "system", content: job.system }];
    return async (question) => {
      const runner = client.chat.completions.runTools({
        model: job.model,
        messages: [...messages, { role: "user", content: question }],
        tools: [{ type: "function", function: tool }],
        stream: job.stream,
      });
      const answer = await runner.finalContent();
      messages = runner.messages;
      return answer;
    };
  },

  async "aws-js"() {
    const { BedrockRuntime } = await import("@aws-sdk/client-bedrock-runtime");
    // Its address and key come from the lines that the server prints, and its handler is the default one: HTTP/2.
    const client = new BedrockRuntime({ region });
    const messages = [];
    const say = async (block) => {
      messages.push({ role: "user", content: [block] });
      const request = {
        modelId: job.modelId,
        system: [{ text: job.system }],
        toolConfig: { tools: [{ toolSpec: { name, description, inputSchema: { json: job.schema } } }] },
        messages,
        requestMetadata: job.options,
      };
      const reply = job.stream
        ? await assembled((await client.converseStream(request)).stream)
        : (await client.converse(request)).output.message.content[0];
      messages.push({ role: "assistant", content: [reply] });
      return reply;
    };
    return async (question) => {
      let reply = await say({ text: question });
      while (reply.toolUse) {
        const { toolUseId, input } = reply.toolUse;
        reply = await say({ toolResult: { toolUseId, content: [{ text: tideTable(input) }] } });
      }
      return reply.text;
    };
  },

  async "anthropic-bedrock-js"() {
    const { AnthropicBedrock } = await import("@anthropic-ai/bedrock-sdk");
    const client = new AnthropicBedrock({ baseURL: job.url, apiKey: job.key, awsRegion: region, defaultHeaders: job.headers });
    const messages = [];
    const say = async (content) => {
      messages.push({ role: "user", content });
      const tools = [{ name, description, input_schema: job.schema }];
      const request = { model: job.modelId, max_tokens: 1000, system: job.system, tools, messages };
      const reply = await (job.stream ? client.messages.stream(request).finalMessage() : client.messages.create(request));
      messages.push({ role: "assistant", content: reply.content });
      return reply.content[0];
    };
    return async (question) => {
      let reply = await say(question);
      while (reply.type === "tool_use") {
        reply = await say([{ type: "tool_result", tool_use_id: reply.id, content: tideTable(reply.input) }]);
      }
      return reply.text;
    };
  },

  "vercel-openai": async () => vercel((await vercelProvider()).chat(job.model)),
  "vercel-responses": async () => vercel((await vercelProvider())(job.model), { openai: { store: false } }),
  "vercel-stored": async () => vercel((await vercelProvider())(job.model)),

  async "vercel-bedrock"() {
    const { createAmazonBedrock } = await import("@ai-sdk/amazon-bedrock");
    return vercel(createAmazonBedrock({ baseURL: job.url, apiKey: job.key, region, headers: job.headers })(job.modelId));
  },
};

async function assembled(stream) {
  let [use, text] = [undefined, ""];
  for await (const { contentBlockStart, contentBlockDelta } of stream) {
    use = contentBlockStart?.start.toolUse ?? use;
    text += contentBlockDelta?.delta.text ?? contentBlockDelta?.delta.toolUse.input ?? "";
  }
  return use ? { toolUse: { ...use, input: JSON.parse(text) } } : { text };
}

async function vercelProvider() {
  const { createOpenAI } = await import("@ai-sdk/openai");
  return createOpenAI({ baseURL: `${job.url}/v1`, apiKey: job.key, headers: job.headers });
}

async function vercel(model, providerOptions) {
  const { generateText, jsonSchema, stepCountIs, streamText } = await import("ai");
  const tools = { [name]: { description, inputSchema: jsonSchema(job.schema), execute: tideTable } };
  const messages = [];
  return async (question) => {
    messages.push({ role: "user", content: question });
    const call = job.stream ? streamText : generateText;
    const result = await call({ model, system: job.system, messages, tools, providerOptions, stopWhen: stepCountIs(5) });
    messages.push(...(await result.response).messages);
    return result.text;
  };
}

const ask = await loops[process.argv[2]]();
const answers = [];
for (const question of job.questions) answers.push(await ask(question));
console.log(JSON.stringify(answers));
