"""Each layout trains on the same tokens as the plain one, and what cannot be used is named."""

import hashlib
import http.server
import json
import threading

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
from support import ASK, ENV, dpo, fresh, jsonl, rlvr, saved, say, sft, tiny

SYSTEM, QUESTION, ANSWER = say("system", "Be brief."), say("user", ASK), say("assistant", "12")
WITH_TOOLS = """{% for tool in tools or [] %}{{ tool | tojson }}{% endfor %}
{%- for m in messages %}<|im_start|>{{ m.role }}
{{ m.content or '' }}{% for call in m.tool_calls or [] %}{{ call.function.name }}
{{- call.function.arguments | tojson }}{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


def tokens(run):
    """For each row of the first record, its stretches of context and of taught tokens."""
    rows = [it for it in run.rollouts if it["group"] == 0]
    turns = [
        [[t["prompt_ids"], t["tokens"]] for t in it["episode"]["turns"]]
        if it.get("episode")
        else it["prompt_ids"]
        for it in rows
    ]
    return turns, [it["response_ids"] for it in rows]


def parquet(row):
    path = fresh(".parquet")
    pq.write_table(pa.Table.from_pylist([row, row]), path)
    return path


def chats():
    plain = tokens(sft({"messages": [SYSTEM, QUESTION, ANSWER]}))
    sharegpt = [{"from": "human", "value": ASK}, {"from": "gpt", "value": "12"}]
    parts = [say("user", [{"type": "text", "text": it} for it in (ASK[:5], ASK[5:])]), ANSWER]
    for data in (
        {"system": "Be brief.", "conversations": sharegpt},
        {"system": "Be brief.", "instruction": ASK, "input": "", "output": "12"},
        {"prompt": [SYSTEM, QUESTION], "completion": [ANSWER]},
        {"messages": [SYSTEM, *parts]},
        saved("\ufeffsystem;Instruction;Output\r\n" + f"Be brief.;{ASK};12\r\n" * 2, ".csv"),
    ):
        assert tokens(sft(data)) == plain, data

    alpaca = {"instruction": "Add.", "input": "7, 5", "output": "12", "history": [["Hi", "Yes?"]]}
    earlier = [say("user", "Hi"), say("assistant", "Yes?", weight=0)]
    assert tokens(sft(alpaca)) == tokens(
        sft({"messages": [*earlier, say("user", "Add.\n7, 5"), ANSWER]})
    )
    for data in (
        {"prompt": "7 + 5 =", "completion": " 12"},
        saved("prompt,completion\n7 + 5 =, 12\n7 + 5 =, 12\n", ".csv"),
    ):
        (raw, _) = sft(data).rollouts
        assert (raw["prompt"], raw["response"], raw["response_ids"][-1]) == ("7 + 5 =", " 12", 2), (
            raw
        )
    (whole, _) = sft({"text": ASK}).rollouts
    assert whole["prompt"] + whole["response"] == ASK and len(whole["prompt_ids"]) == 1


def tool_calls():
    model, function = tiny(), {"name": "add", "parameters": {"type": "object"}}
    (model / "chat_template.jinja").write_text(WITH_TOOLS)
    tools, call = (
        [{"type": "function", "function": function}],
        {"name": "add", "arguments": {"a": 7}},
    )

    def chat(arguments):
        calls = [{"type": "function", "function": {"name": "add", "arguments": arguments}}]
        return {
            "messages": [
                QUESTION,
                say("assistant", None, tool_calls=calls),
                say("tool", "12"),
                ANSWER,
            ],
            "tools": tools,
        }

    run = sft(chat({"a": 7}), model=model)
    assert run.rollouts[0]["episode"]["turns"][0]["response"] == 'add{"a": 7}'
    roles = zip(
        ("human", "function_call", "observation", "gpt"), (ASK, json.dumps(call), "12", "12")
    )
    for data in (
        chat('{"a":7}'),
        chat(json.dumps('{"a":7}')),
        parquet(chat({"a": 7})),
        {
            "conversations": [{"from": who, "value": it} for who, it in roles],
            "tools": json.dumps(tools),
        },
        {
            "messages": [
                QUESTION,
                say("assistant", None, function_call=call),
                say("function", "12"),
                ANSWER,
            ],
            "functions": [function],
        },
    ):
        assert tokens(sft(data, model=model)) == tokens(run), data
    assert "`arguments` are not an object" in sft(chat("{a: 7"), model=model, status=2).said
    assert "`tools`" in sft(chat({"a": 7}), status=2).said

    # A pair may part at a call, and go on from there.
    pair = dpo(
        {"chosen": chat({"a": 7})["messages"], "rejected": [QUESTION, say("assistant", "13")]},
        model=model,
    )
    assert [len(it["episode"]["turns"]) for it in pair.rollouts[:2]] == [2, 1]


def pairs():
    wrong = say("assistant", "13")
    plain = tokens(dpo({"instruction": ASK, "chosen": "12", "rejected": "13"}))
    for data in (
        {"prompt": [QUESTION], "chosen": [ANSWER], "rejected": [wrong]},
        {"chosen": [QUESTION, ANSWER], "rejected": [QUESTION, wrong]},
        {
            "input": {"messages": [QUESTION]},
            "preferred_output": [ANSWER],
            "non_preferred_output": [wrong],
        },
        {
            "conversations": [{"from": "human", "value": ASK}],
            "chosen": {"from": "gpt", "value": "12"},
            "rejected": {"from": "gpt", "value": "13"},
        },
    ):
        assert tokens(dpo(data)) == plain, data
    raw = {"global_template": "empty"}
    implicit = dpo({"chosen": "7 + 5 = 12", "rejected": "7 + 5 = 13"}, raw)
    assert tokens(implicit) == tokens(
        dpo({"prompt": "7 + 5 =", "chosen": " 12", "rejected": " 13"}, raw)
    )


def prompts():
    rule = {"style": "rule", "ground_truth": "12"}
    verl = {
        "data_source": "sums",
        "prompt": [QUESTION],
        "reward_model": rule,
        "extra_info": {"index": 4},
    }
    first = rlvr(parquet(verl), {"actor_train.data_args.id": "extra_info.index"}).rollouts[0]
    assert (first["ground_truth"], first["tag"], first["row_id"]) == ("12", "sums", "4")
    assert first["prompt"].endswith(f"{ASK}<|im_end|>\n<|im_start|>assistant\n")
    said = rlvr(parquet(verl), {"actor_train.data_args.id": "extra_info.idx"}, status=2).said
    assert "`extra_info.idx` is missing" in said and "extra_info.index" in said
    prefilled = rlvr({**verl, "prompt": [QUESTION, say("assistant", "It is ")]})
    assert (
        prefilled.rollouts[0]["prompt"].endswith("assistant\nIt is ")
        and "continues" in prefilled.said
    )


def refusals():
    image = [{"type": "image_url", "image_url": {"url": "a.png"}}]
    for row, cause in (
        ({"messages": [say("user", image), ANSWER]}, "image_url"),
        ({"messages": [QUESTION, ANSWER], "images": ["a.png"]}, "`images`"),
        ({"messages": [QUESTION, {**ANSWER, "weight": 0.5}]}, "`weight` 0.5"),
        ({"messages": [{**QUESTION, "train": True}, ANSWER]}, "`train`"),
        ({"messages": [QUESTION, ANSWER], "tools": "add"}, "`tools`"),
        (
            {"prompt": [QUESTION, say("assistant", "It is")], "completion": [ANSWER]},
            "second answer",
        ),
        ({"system": "Be brief.", "prompt": "a =", "completion": " 1"}, "`system` needs"),
        ({"prompt": "a =", "completion": " 1", "image": "a.png"}, "`image`"),
        ({"messages": [QUESTION, ANSWER] * 1001}, "limit of 2000"),
    ):
        said = sft(row, status=2).said
        assert cause in said and ".jsonl:1" in said, said
    said = sft({"messages": [QUESTION, {**ANSWER, "reasoning_content": "add"}], "weight": 2}).said
    assert "reasoning" in said and "`weight`" in said, said


def nothing_is_added_or_lost():
    sides = {"chosen": [QUESTION, ANSWER], "rejected": [QUESTION, say("assistant", "13")]}
    assert "Be brief." in dpo({"prompt": [SYSTEM], **sides}).rollouts[0]["prompt"]
    written = json.dumps([QUESTION, ANSWER])
    assert (
        sft({"instruction": "Write a chat", "output": written}).rollouts[0]["response"] == written
    )
    labelled = [{"prompt": "a", "completion": it, "label": it == "good"} for it in ("bad", "good")]
    run = sft(saved(jsonl(labelled * 2), ".jsonl"))
    assert {it["response"] for it in run.rollouts} == {"good"} and "`label`" in run.said
    assert sft(saved("PROMPT,COMPLETION\na,b\na,b\n", ".csv")).rollouts[0]["response"] == "b"

    folder = fresh()
    for text, shards in (("old", 2), ("new", 1)):
        rows = datasets.Dataset.from_list([{"instruction": "a", "output": text}] * 2)
        datasets.DatasetDict(train=rows).save_to_disk(str(folder), num_shards={"train": shards})
    assert {it["response"] for it in sft(folder, {"max_steps": 2}).rollouts} == {"new"}


def hub():
    commit, asked = "c" * 40, []
    names = [
        "main/train-00000-of-00001.jsonl",
        "main/test-00000-of-00001.jsonl",
        "other/train.jsonl",
    ]
    files = {name: jsonl([{"instruction": name, "output": "12"}] * 2).encode() for name in names}

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            listing = {
                "sha": commit,
                "siblings": [{"rfilename": it} for it in [*files, "README.md", "../up.jsonl"]],
            }
            routes = {
                f"/datasets/team/sums/resolve/{commit}/{name}": it for name, it in files.items()
            }
            body = {**routes, "/api/datasets/team/sums": json.dumps(listing).encode()}.get(
                self.path
            )
            self.send_response(200 if body else 404)
            self.send_header("x-repo-commit", commit)
            self.send_header("etag", hashlib.sha256(body or b"").hexdigest())
            self.send_header("content-length", str(len(body or b"")))
            self.end_headers()
            return body or b""

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    ENV.update(
        HF_ENDPOINT=f"http://127.0.0.1:{server.server_port}", HF_HUB_OFFLINE="0", HF_TOKEN="none"
    )
    assert "one of: main, other" in sft("team/sums", status=2).said
    assert "neither a folder nor a data set" in sft("team/absent", status=2).said
    main = {"actor_train.data_args.subset": "main"}
    assert names[0] in sft("team/sums", main).rollouts[0]["prompt"]
    assert not any("test-" in path or "other" in path for path in asked)
    held_out = sft("team/sums", {**main, "validation.data_args.file_name": "team/sums"})
    assert any("test-" in path for path in asked) and names[0] in held_out.rollouts[0]["prompt"]
    count = len(asked)
    assert (
        names[1]
        in sft("team/sums", {**main, "actor_train.data_args.split": "test"}).rollouts[0]["prompt"]
    )
    assert len(asked) == count


for check in (chats, tool_calls, pairs, prompts, refusals, nothing_is_added_or_lost, hub):
    check()
