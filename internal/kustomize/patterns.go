package kustomize

import (
	"regexp"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/imageref"
)

// spellings returns the ways in which a manifest can name a repository.
func spellings(repository string) []string {
	path, onHub := strings.CutPrefix(repository, imageref.DockerHub+"/")
	if !onHub {
		return []string{repository}
	}
	var names []string
	for _, host := range []string{"", "docker.io/", "index.docker.io/"} {
		for _, name := range []string{host + strings.TrimPrefix(path, "library/"), host + path} {
			if ref, err := imageref.Parse(name); err == nil && ref.Repository() == repository {
				names = append(names, name)
			}
		}
	}
	return slices.Compact(names)
}

// repositoryPattern escapes a name only where that matters, so that the block looks as people write it. The dots of
// a host are left alone unless they would match one of the other names.
func repositoryPattern(name string, others []string) string {
	host, _, hasPath := strings.Cut(name, "/")
	if !hasPath || strings.HasPrefix(host, "[") || strings.Contains(name[len(host):], ".") || matchesAnother(name, others) {
		return regexp.QuoteMeta(name)
	}
	return name
}

// matchesAnother reports whether text, in which only dots are special, matches more than itself.
func matchesAnother(text string, others []string) bool {
	pattern := regexp.MustCompile(text)
	return slices.ContainsFunc(others, func(other string) bool {
		return len(other) == len(text) && other != text && pattern.MatchString(other)
	})
}

// versionsOf returns the patterns that follow a repository's name in its entries. The empty one matches every tag
// and digest.
func versionsOf(stored []imageref.Ref, restored map[imageref.Ref]digest.Digest) []string {
	var versions, missing []string
	for _, ref := range stored {
		if pushed := restored[ref]; pushed != "" {
			versions = append(versions, "@"+pushed.String())
		}
	}
	for _, ref := range stored {
		if restored[ref] == "" && !slices.Contains(versions, "@"+ref.Digest.String()) {
			missing = append(missing, version(ref))
		}
	}
	if len(missing) == 0 {
		return []string{""}
	}
	for _, ref := range stored {
		if !slices.Contains(missing, version(ref)) {
			versions = append(versions, exactVersions(ref, restored[ref], missing)...)
		}
	}
	slices.Sort(versions)
	return slices.Compact(versions)
}

// exactVersions returns patterns that match a restored reference, and none of the missing versions.
func exactVersions(ref imageref.Ref, pushed digest.Digest, missing []string) []string {
	own := version(ref)
	if ref.Digest != "" {
		return []string{own}
	}
	var missingTags []string
	for _, other := range missing {
		tag, _, _ := strings.Cut(other, "@")
		missingTags = append(missingTags, tag)
	}
	patterns := []string{own}
	if slices.Contains(missingTags, own) || matchesAnother(own, missingTags) {
		patterns = []string{regexp.QuoteMeta(own) + "$", own + "@" + pushed.String()}
	}
	if ref.Tag == "latest" {
		patterns = append(patterns, "$") // the name with no tag
	}
	return patterns
}

func version(ref imageref.Ref) string { return strings.TrimPrefix(ref.String(), ref.Repository()) }
