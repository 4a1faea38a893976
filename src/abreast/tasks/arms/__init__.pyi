from . import arm as arm
from .tabletop import slide_tool as slide_tool
