# shellcheck shell=bash
# Shared by the scripts in this folder. Sourcing it changes to the repository's root.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

# Downloads and built tools are kept here between runs.
export CCL_CACHE=${CCL_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/ccl-ci}
mkdir -p "$CCL_CACHE"

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo --preserve-env "$@"; fi
}

# need_debian PACKAGE... installs those that are missing.
need_debian() {
  local package missing=()
  for package; do
    [[ $(dpkg-query -W -f '${Status}' "$package" 2>/dev/null) == *" installed" ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  (
    flock 9
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
      -o DPkg::Lock::Timeout=600 "${missing[@]}" >/dev/null
  ) 9>"$CCL_CACHE/apt.lock"
}

# need_conda NAME SPEC... makes a conda-forge environment, unless it is cached, and prints its prefix.
need_conda() {
  local prefix
  prefix=$CCL_CACHE/$1-$(echo "${@:2}" | cksum | cut -d' ' -f1)
  shift
  if [[ ! -e $prefix/.complete ]]; then
    command -v micromamba >/dev/null || die "micromamba is needed to install $*"
    rm -rf "$prefix"
    micromamba create -q -y -p "$prefix" --override-channels -c conda-forge "$@" >&2 || die "cannot install $*"
    touch "$prefix/.complete"
  fi
  echo "$prefix"
}

# go_test [--no-skips] [--must TEST]... ARGUMENT... is go test that cannot pass by running nothing. It also fails if
#   - a package ran no test, unless it has no test files and only a pattern with ... names it;
#   - a TEST did not pass, or one of the alternatives in -run PATTERN matches no test that passed;
#   - with --no-skips, a test was skipped.
# It prints a line for each package, or everything with -v. For another module, change to its folder.
go_test() (
  skips=true shown='^ok ' names=() previous=''
  while :; do
    case $1 in
    --no-skips) skips=false && shift ;;
    --must) names+=("^$2\$") && shift 2 ;;
    *) break ;;
    esac
  done
  log=$(mktemp)
  trap 'rm -f "$log"' EXIT
  if ! go test -v "$@" >"$log" 2>&1; then
    grep -v -- '^=== \|--- PASS' "$log"
    die "go test $* failed"
  fi

  for word; do
    [[ $previous == -run ]] && word=-run=$word
    previous=$word
    case $word in
    -v) shown='' ;;
    -run=*) mapfile -t -O "${#names[@]}" names < <(tr -d '()' <<<"${word#-run=}" | tr '|/' '\n') ;;
    *...) ;;
    . | ./*) if grep -E "^\?\s+$(go list -e "$word")\s" "$log"; then die "$word has no tests"; fi ;;
    esac
  done
  grep "$shown" "$log" || die "go test $* ran no test"
  idle=$(awk '/^--- (PASS|SKIP): / { ran = 1 } /^ok  \t/ { if (!ran) print $2; ran = 0 }' "$log")
  [[ -z $idle ]] || die "no test ran in $idle"
  passed=$(awk '$1 $2 == "---PASS:" { print $3; gsub("/", "\n", $3); print $3 }' "$log")
  for name in "${names[@]}"; do
    grep -Eq -- "$name" <<<"$passed" || die "no test that matches $name passed"
  done
  if ! $skips && grep -- '--- SKIP' "$log"; then die "a test was skipped"; fi
)

# standin_vendors lists the vendors that have a stand-in, which are those whose libraries are loaded at run time.
standin_vendors() {
  dirname ci/standin/*/vendor.sh | xargs -n1 basename
}

# can_abort VENDOR fails if the vendor's library cannot stop work on a device, which a file beside its stand-in says.
can_abort() {
  [[ ! -e ci/standin/$1/no-abort ]]
}

# refuses_without_cgo TAG fails unless a build with that tag and no cgo stops, and says why.
refuses_without_cgo() {
  local output
  if output=$(CGO_ENABLED=0 go build -tags "$1" . 2>&1); then die "$1 builds without cgo"; fi
  [[ $output == *CGO_ENABLED=1* ]] || die "without cgo, $1 fails unclearly: $output"
}

# builds_silently TAGS fails if a build with those tags prints anything. Go shows a C compiler's warnings only when it
# runs that compiler, so each package with cgo gets a flag that the build cache has not seen.
builds_silently() {
  local flags output
  flags=$(go list -deps -tags "$1" -f "{{if and .CgoFiles (not .Standard)}}-gcflags={{.ImportPath}}=-D=/$SRANDOM{{end}}" .)
  [[ $flags ]] || die "no package uses cgo with $1"
  # shellcheck disable=SC2086 # one flag a line
  output=$(go build -tags "$1" $flags . 2>&1) || die "cannot build with $1: $output"
  [[ -z $output ]] || die "a build with $1 prints: $output"
}

# no_violations LOG fails if a stand-in reported one there.
no_violations() {
  if grep violation "$1"; then die "a stand-in saw its rules broken"; fi
}
