"""``python -m dmlformula`` fits the README's example, to show that the installation works."""

from . import datasets, plr

if __name__ == "__main__":
    data = datasets.load_401ksubs()
    print(plr("nettfa ~ e401k | inc + age + fsize + marr + male + pira", data).summary())
