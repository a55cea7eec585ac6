"""For `agent.file`: an agent whose tools are those of a local MCP server."""

import sys
from pathlib import Path

from agents import Agent, Runner
from agents.mcp import MCPServerStdio
from sums import Row, score

SERVER = {"command": sys.executable, "args": [str(Path(__file__).with_name("mcp_server.py"))]}


async def run(row: Row, base_url: str, api_key: str) -> float:
    # All episodes of a task start their servers at once, which takes longer than the default allows.
    async with MCPServerStdio(SERVER, client_session_timeout_seconds=120) as server:
        agent = Agent(name="Adder", model="any", mcp_servers=[server])
        result = await Runner.run(agent, row["messages"])
    return score(result.final_output, row["ground_truth"])
