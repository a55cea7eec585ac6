"""For `agent.file`: a task of verifiers, scored by its own rewards."""

import verifiers.v1 as vf
from sums import Row, score


class SumData(vf.TaskData):
    answer: str


class SumTask(vf.Task[SumData]):
    @vf.reward(weight=1.0)  # type: ignore[untyped-decorator]
    async def correct(self, trace: vf.Trace) -> float:
        return score(trace.last_reply, self.data.answer)


async def run(row: Row, base_url: str, api_key: str) -> float:
    config = vf.AgentConfig(
        model="any",
        # By default, both the model and the harness would run in Prime Intellect's cloud.
        client={"type": "eval", "base_url": base_url, "api_key_var": "OPENAI_API_KEY"},
        runtime={"type": "subprocess"},
        # The default harness would give the model a shell on this machine.
        harness={"id": "null"},
    )
    task = SumTask(SumData(prompt=row["messages"][-1]["content"], answer=row["ground_truth"]))
    trace = await vf.Agent(config).run(task)
    if not trace.ok:
        raise RuntimeError(trace.errors)
    return float(trace.reward)
