"""Probe a model from Python and write the report: python examples/probe_in_python.py PHOTOS"""

import sys

import transferface

result = transferface.probe(sys.argv[1], "conv_6_relu,conv_12_relu,output", model="sface", shots=2)
for row in result["layers"] + result["baselines"]:
    print(f"{row['name']:14} {row['error']:.1%}")
print("Report:", transferface.render(result, "reports/example.html"))
