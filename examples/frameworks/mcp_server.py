"""The MCP server of `with_mcp.py`. It talks over stdin and stdout."""

from fastmcp import FastMCP
from sums import add

# Its banner would ask PyPI for a newer version.
FastMCP("sums", tools=[add]).run(show_banner=False, log_level="ERROR")
