"""``python -m dmlformula`` fits the README's example, to show that the installation works."""

from . import datasets
from .models.plr import plr

if __name__ == "__main__":
    data = datasets.load_401k()
    controls = "age + inc + educ + fsize + marr + twoearn + db + pira + hown"
    print(plr(f"net_tfa ~ e401 | {controls}", data).summary())
