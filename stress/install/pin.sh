#!/bin/sh
# Makes embersim and each contrib module require ember as it is at a commit, by default HEAD. Users'
# builds ignore replace lines, so this is the least version that they get. The commit must stay on main.
set -eu
cd "$(dirname "$0")/../.."
ember=github.com/ember/ember
version=$(TZ=UTC git log -1 --abbrev=12 --date=format-local:%Y%m%d%H%M%S --format=v0.0.0-%cd-%h "${1:-HEAD}" --)
for file in contrib/*/go.mod cmd/embersim/go.mod; do
	go mod edit -require="$ember@$version" "$file"
done

# go install refuses a module with a replace line, so embersim has none, and its go.sum needs ember's
# checksum. The commit may not be published yet, so git is sent to this checkout for it.
GOPRIVATE=$ember GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="url.file://$PWD.insteadOf" GIT_CONFIG_VALUE_0="https://$ember" \
	GOWORK=off go -C cmd/embersim mod tidy

# Without these checksums, go doc would add them to go.work.sum in every user's checkout.
go list -m all >/dev/null
echo "embersim and the contrib modules now require ember $version"
