#!/bin/bash
# tools/snapshot.sh DIRECTORY: makes a git repository of the files as they are now, for checks that
# install from a git URL. The checkout itself may be shallow or have edits.
set -euo pipefail

git init --quiet "$1"
git --git-dir "$1/.git" --work-tree "$(dirname "$0")/.." add --all :/
git -C "$1" -c user.name=check -c user.email= -c commit.gpgsign=false \
  commit --quiet --no-verify --message snapshot
