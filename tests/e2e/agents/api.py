"""`reroll api` and `reroll chat`, against OpenAI's client, transformers and lm-evaluation-harness."""

import contextlib
import json
import os
import pty
import subprocess
from concurrent.futures import ThreadPoolExecutor

import lm_eval
import openai
import tool_model
import torch
from lm_eval.tasks import TaskManager
from support import ASK, BINARY, ENV, fresh, jsonl, reroll, saved, say
from transformers import AutoModelForCausalLM, AutoTokenizer

NUMBERS = {"a": {"type": "integer"}, "b": {"type": "integer"}}
TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"properties": NUMBERS}}}]
THINK = [say("user", "Think!")]

run = tool_model.trained()
export = run.export()
tokenizer = AutoTokenizer.from_pretrained(export)
peer = AutoModelForCausalLM.from_pretrained(export)


@contextlib.contextmanager
def serving(*args, key=None):
    env = {**ENV, "REROLL_API_KEY": key or ""}
    command = [BINARY, "api", *map(str, args), "--listen", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as server:
        try:
            url = server.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:"), url
            yield openai.OpenAI(base_url=url, api_key=key or "any", max_retries=0)
        finally:
            server.terminate()
    assert server.returncode == 0


def refused(status, call, **fields):
    try:
        call(**{"model": "any", **fields})
    except openai.APIStatusError as error:
        assert error.status_code == status and error.body["message"], error
        return error
    raise AssertionError(f"{fields} was accepted")


def greedy(messages, tokens, **more):
    ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True, **more)["input_ids"]
    whole = peer.generate(torch.tensor([ids]), do_sample=False, max_new_tokens=tokens)
    return ids, whole[0, len(ids) :].tolist()


def check_chats(client):
    def ask(messages, **fields):
        return client.chat.completions.create(model="any", messages=messages, **fields)

    question, ids = [say("user", ASK)], {"return_token_ids": True}
    reply = ask(question, tools=TOOLS, temperature=0, logprobs=True, top_logprobs=2, extra_body=ids)
    (choice,), (prompt, sampled) = reply.choices, greedy(question, 100, tools=TOOLS)
    assert (reply.prompt_token_ids, choice.token_ids) == (prompt, sampled)
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (len(prompt), len(sampled))
    expected = peer(torch.tensor([prompt + sampled])).logits[0].log_softmax(-1)[len(prompt) - 1 :]
    for entry, row in zip(choice.logprobs.content, expected, strict=False):
        found = [entry.logprob, *(it.logprob for it in entry.top_logprobs)]
        assert torch.allclose(torch.tensor(found), row.topk(2).values[[0, 0, 1]], atol=1e-3)
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "add"), choice
    assert json.loads(call.function.arguments) == {"a": 7, "b": 5}
    result = say("tool", "12", tool_call_id=call.id)
    last = ask([*question, choice.message, result], tools=TOOLS, temperature=0).choices[0]
    assert last.message.content.startswith("It is ") and last.finish_reason == "stop", last

    fields = {"model": "any", "messages": question, "tools": TOOLS, "temperature": 0}
    with client.chat.completions.stream(**fields) as stream:
        (streamed,) = stream.get_final_completion().choices[0].message.tool_calls
    assert streamed.function.arguments == call.function.arguments
    with client.responses.stream(model="any", input="Think!", temperature=0) as stream:
        assert stream.get_final_response().output_text == "Yes, it is."

    message = ask(THINK, temperature=0).choices[0].message
    assert (message.reasoning_content, message.content) == ("Hm.", "Yes, it is."), message
    chunks = list(ask(THINK, temperature=0, stream=True, stream_options={"include_usage": True}))
    parts = [it.choices[0].delta.content for it in chunks[:-1] if it.choices[0].delta.content]
    assert len(parts) > 3 and "".join(parts) == message.content and chunks[-1].usage.total_tokens
    assert ask(THINK, temperature=0, stop=[", it"]).choices[0].message.content == "Yes"
    assert ask(THINK, max_completion_tokens=2).choices[0].finish_reason == "length"

    def samples(seed):
        choices = ask([say("user", "Hi")], n=3, seed=seed, temperature=2, max_tokens=20).choices
        return [it.message.content for it in choices]

    alone = [samples(seed) for seed in range(8)]
    assert len({text for texts in alone for text in texts}) > 12
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(samples, range(8))) == alone


def check_refusals(client):
    chat, text = client.chat.completions.create, client.completions.create
    for name, value in {
        "presence_penalty": 1,
        "logit_bias": {"5": 1},
        "response_format": {"type": "json_object"},
        "tool_choice": "required",
        "temperature": 3,
        "n": 0,
        "guided_regex": "a",
    }.items():
        assert name in refused(400, chat, messages=THINK, extra_body={name: value}).message
    picture = {"type": "image_url", "image_url": {"url": "data:,"}}
    for messages in [], [say("user", [picture])], [{"content": "a"}]:
        refused(400, chat, messages=messages)
    assert refused(400, text, prompt="a" * 3000).code == "context_length_exceeded"
    refused(400, text, prompt=[10**6])
    refused(403, text, prompt="a", extra_headers={"Origin": "http://localhost"})
    refused(404, client.embeddings.create, input="a")


def check_harness(client):
    rows = [{"q": f"What is {a} + 5?", "options": ["It is", "<tool", "Yes"]} for a in range(12)]
    rows = [{**row, "gold": at % 3} for at, row in enumerate(rows)]
    data = {"data_files": {"test": str(saved(jsonl(rows), ".jsonl"))}, "cache_dir": str(fresh())}
    common = {"dataset_path": "json", "dataset_kwargs": data, "test_split": "test"}
    common["doc_to_text"] = "<|im_start|>user\n{{q}}<|im_end|>\n<|im_start|>assistant\n"
    chosen = {"output_type": "multiple_choice", "doc_to_choice": "options", "doc_to_target": "gold"}
    written = {"output_type": "generate_until", "doc_to_target": "q"}
    written["generation_kwargs"] = {"until": ["}"], "max_gen_toks": 30}

    def scored(model, /, **args):
        tasks = [{"task": "chosen", **common, **chosen}, {"task": "written", **common, **written}]
        manager = TaskManager(include_defaults=False)
        found = lm_eval.simple_evaluate(model, args, tasks, device="cpu", task_manager=manager)
        answers = {
            name: [it["filtered_resps"] for it in of] for name, of in found["samples"].items()
        }
        return found["results"]["chosen"]["acc,none"], answers["chosen"], answers["written"]

    url = f"{client.base_url}completions"
    ours = scored("local-completions", model=str(export), base_url=url, num_concurrent=4)
    theirs = scored("hf", pretrained=str(export))
    assert (ours[0], ours[2]) == (theirs[0], theirs[2]), (ours, theirs)
    assert torch.allclose(torch.tensor(ours[1]), torch.tensor(theirs[1]), atol=2e-3)


def check_terminal():
    def chat(*args, **more):
        command = [BINARY, "chat", *map(str, args)]
        return subprocess.run(command, capture_output=True, text=True, env=ENV, check=True, **more)

    expected = tokenizer.decode(greedy(THINK, 100)[1][:-1])
    assert chat(run.folder, input="Think!\n").stdout == expected + "\n"
    cut = chat(export, "--max-tokens", 3, input="Think!")
    assert expected.startswith(cut.stdout[:-1]) and "cut off after 3" in cut.stderr
    assert chat(run.folder, "--step", 0, "--max-tokens", 40, input="Think!").stdout[:3] != "<th"
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"Think!\n\nThink!\n\x04")
    typed = chat(export, "--max-tokens", 40, stdin=terminal)
    assert typed.stdout.startswith(expected + "\n") and typed.stderr.count("> ") == 4, typed


with serving(run.folder) as client:
    assert [it.id for it in client.models.list()] == [str(run.folder)]
    check_chats(client)
    check_refusals(client)
    check_harness(client)
with serving(export, "sequence_length=20", key="open sesame") as client:
    assert client.completions.create(model="any", prompt="a").usage.completion_tokens > 0
    refused(400, client.completions.create, prompt="a", max_tokens=20)
    refused(401, client.with_options(api_key="open").completions.create, prompt="a")
check_terminal()
assert "REROLL_API_KEY" in reroll("api", export, "--listen", "0.0.0.0:0", status=2).stderr
assert "it takes dtype" in reroll("api", export, "--listen", "0", "seed=1", status=2).stderr
assert "needs a run" in reroll("api", export, "--listen", "0", "--step", "1", status=2).stderr
