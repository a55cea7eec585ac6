"""For `agent.file`: LangChain."""

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from sums import Row, add, score


def run(row: Row, base_url: str, api_key: str) -> float:
    agent = create_agent(ChatOpenAI(model="any", base_url=base_url, api_key=api_key), tools=[add])
    messages = agent.invoke({"messages": row["messages"]})["messages"]
    return score(messages[-1].text, row["ground_truth"])
