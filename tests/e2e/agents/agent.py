"""An agent with no dependency, which does what MODE says."""

import json
import os
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen


def post(body, url=None, key=None, route="chat/completions"):
    if random.random() < float(os.environ.get("DEATHS", "0")):
        os.kill(os.getpid(), 9)
    url, key = url or os.environ["OPENAI_BASE_URL"], key or os.environ["OPENAI_API_KEY"]
    data = json.dumps({"model": "gpt", **body}).encode()
    with urlopen(Request(f"{url}/{route}", data, {"Authorization": f"Bearer {key}"})) as reply:
        return json.load(reply)["choices"]


def ask(messages, **fields):
    return post({"messages": messages, **fields})[0]["message"]


def user(text):
    return {"role": "user", "content": text}


def status(**where):
    try:
        post({"messages": [user("Hi")]}, **where)
    except HTTPError as error:
        return error.code
    return 200


def talk(row):
    """The number of calls depends on the replies, and the last one is a sub-agent's."""
    messages = list(row["messages"])
    for _ in range(3):
        messages += [ask(messages, temperature=0), user("Sure?")]
        if len(messages[-2]["content"]) % 3 == 0:
            break
    texts = [it["content"] for it in [*messages[1:], ask([user("Sum up")])]]
    return {"score": sum(map(ord, "".join(texts))) % 7 / 6, "calls": len(messages) // 2 + 1}


def shapes(row):
    first = [user("A")]
    ask([*first, ask(first), user("B")])
    ask([*first, {"role": "assistant", "content": "Rewritten"}, user("C")], max_tokens=3)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(ask, [[user("D")]] * 2))
    text = "E" + post({"prompt": "E", "max_tokens": 1}, route="completions")[0]["text"]
    post({"prompt": text + " F"}, route="completions")
    return random.random()


def keys(row):
    folder = Path(os.environ["NOTES"])
    own = {"url": os.environ["OPENAI_BASE_URL"], "key": os.environ["OPENAI_API_KEY"]}
    (folder / "draft").mkdir(exist_ok=True)
    (folder / "draft" / own["key"]).write_text(json.dumps(own))
    (folder / "draft" / own["key"]).rename(folder / f"{own['key']}.json")
    # In lockstep, every other episode of the task has begun by the time that this is answered.
    assert status() == 200
    others = [it for path in folder.glob("*.json") if (it := json.loads(path.read_text())) != own]
    assert all(status(key=other["key"]) == 401 for other in others)
    ended = [it for it in others if it["url"] == own["url"]]
    assert all(status(**other) == 401 for other in ended)
    return {"score": 1, "others": len(others), "ended": len(ended)}


def endless(row):
    while True:
        ask([user("Hi")])


def growing(row):
    messages = []
    while True:
        messages.append(user("Go on"))
        messages.append(ask(messages))


def crashing(row):
    ask([user("Hi")])
    print(1)
    raise ValueError("the tool is broken")


def hanging(row):
    ask([user("Hi")])
    subprocess.Popen(["sleep", os.environ["NOTES"]])
    time.sleep(1000)


def chatty(row):
    return ask([user("Hi")]) and "All done"


def silent(row):
    return 1


def neighbour(row):
    return ask([user(Path(__file__).with_name("prompt.txt").read_text() + row["city"])]) and 1


def run(row, base_url=None, api_key=None):
    return globals()[os.environ.get("MODE", "talk")](row)


if __name__ == "__main__":
    print("Starting", json.dumps(run(json.loads(sys.stdin.readline()))), "", sep="\n")
