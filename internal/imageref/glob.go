package imageref

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Glob matches normalised references. "*" stands for any text and "?" for one character. In the
// host, a wildcard stops at the slash: "*.example.com/*" does not match "evil.test/a.example.com/b".
type Glob struct{ pattern *regexp.Regexp }

var globSyntax = regexp.MustCompile(`^(\[[0-9a-fA-F:*]+\])?[A-Za-z0-9._:/@*?-]+$`)

// ParseGlob compiles a pattern such as "ghcr.io/acme/*" or "*:latest".
func ParseGlob(pattern string) (Glob, error) {
	if len(pattern) > maxLength || !globSyntax.MatchString(pattern) {
		return Glob{}, fmt.Errorf("invalid glob %.80q: use only the characters of an image name, * and ?", pattern)
	}
	host, path, hasHost := strings.Cut(pattern, "/")
	var expression string
	switch {
	case hasHost && strings.Trim(host, "*") != "" && canBeHost(host):
		expression = translate(host, "[^/]") + "/" + translate(path, ".")
	case strings.HasPrefix(pattern, "*"):
		expression = translate(pattern, ".")
	default:
		return Glob{}, fmt.Errorf("invalid glob %q: start with a host, as in docker.io/library/nginx*, or with *", pattern)
	}
	return Glob{regexp.MustCompile("^" + expression + "$")}, nil
}

// canBeHost reports whether a pattern could match the host of a normalised name. The "bitnami" of "bitnami/*"
// cannot.
func canBeHost(pattern string) bool {
	return pattern != "index.docker.io" && (pattern == "localhost" || strings.ContainsAny(pattern, ".:*?") || pattern != strings.ToLower(pattern))
}

func translate(pattern, character string) string {
	return strings.NewReplacer(`\*`, character+"*", `\?`, character).Replace(regexp.QuoteMeta(pattern))
}

// Match reports whether the glob matches the repository alone, or with the tag, the digest or both.
func (g Glob) Match(ref Ref) bool {
	if g.pattern.MatchString(ref.String()) || g.pattern.MatchString(ref.Repository()) {
		return true
	}
	return ref.Tag != "" && ref.Digest != "" &&
		(g.pattern.MatchString(ref.Repository()+":"+ref.Tag) || g.pattern.MatchString(ref.At(ref.Digest).String()))
}

// Filter selects references by globs. The zero value selects all.
type Filter struct{ includes, excludes []Glob }

// ParseFilter compiles a filter. No includes means all references; an exclude always wins.
func ParseFilter(includes, excludes []string) (filter Filter, err error) {
	if filter.includes, err = parseGlobs(includes); err != nil {
		return Filter{}, fmt.Errorf("includes: %w", err)
	}
	if filter.excludes, err = parseGlobs(excludes); err != nil {
		return Filter{}, fmt.Errorf("excludes: %w", err)
	}
	return filter, nil
}

func parseGlobs(patterns []string) ([]Glob, error) {
	globs := make([]Glob, len(patterns))
	for i, pattern := range patterns {
		var err error
		if globs[i], err = ParseGlob(pattern); err != nil {
			return nil, err
		}
	}
	return globs, nil
}

// Match reports whether the filter selects the reference.
func (f Filter) Match(ref Ref) bool {
	matches := func(g Glob) bool { return g.Match(ref) }
	return (len(f.includes) == 0 || slices.ContainsFunc(f.includes, matches)) && !slices.ContainsFunc(f.excludes, matches)
}
