# ruff: noqa
# mypy: ignore-errors
from string import *
from re import *
from datetime import *
from collections import *
from heapq import *
from bisect import *
from copy import *
from math import *
from random import *
from statistics import *
from itertools import *
from functools import *
from operator import *
from io import *
from sys import *
from json import *
from builtins import *
from typing import *
import string, re, datetime, collections, heapq, bisect, copy, math, random  # fmt: skip
import statistics, itertools, functools, operator, io, sys, json  # fmt: skip

sys.setrecursionlimit(600000)
