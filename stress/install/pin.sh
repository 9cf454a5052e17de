#!/bin/sh
# Makes each contrib module require ember as it is at a commit, by default HEAD. Users' builds ignore
# the modules' replace lines, so this is the least version that they get. The commit must stay on main.
set -eu
cd "$(dirname "$0")/../.."
version=$(TZ=UTC git log -1 --abbrev=12 --date=format-local:%Y%m%d%H%M%S --format=v0.0.0-%cd-%h "${1:-HEAD}" --)
for file in contrib/*/go.mod; do
	go mod edit -require="github.com/ember/ember@$version" "$file"
done
echo "contrib modules now require ember $version"
