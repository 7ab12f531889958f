#!/bin/sh
# From photos to a report, a feature file and a gallery: sh examples/command_line.sh PHOTOS PHOTO
set -e
transferface probe "$1" --model sface --layer conv_12_relu,output --shots 2 --no-pcanet
transferface extract "$1" --model sface --layer output --out example.npz
transferface enroll "$1" --gallery example.db
transferface identify "$2" --gallery example.db
