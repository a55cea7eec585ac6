"""For `agent.file`: the OpenAI Agents SDK, which reads the episode's variables."""

from agents import Agent, Runner, function_tool
from sums import Row, add, score

agent = Agent(name="Adder", model="any", tools=[function_tool(add)])


async def run(row: Row, base_url: str, api_key: str) -> float:
    result = await Runner.run(agent, row["messages"])
    return score(result.final_output, row["ground_truth"])
