from .tabletop_problems import Tabletop as Tabletop, tabletop as tabletop
