package store

import (
	"regexp"
	"strings"

	"github.com/opencontainers/go-digest"
)

// keyKind is in the order of deletion: pointers first, and a mark of damage only after its blob.
type keyKind int

const (
	tagKind keyKind = iota
	tagHistoryKind
	revisionKind
	layerKind
	originKind
	blobKind
	foundKind
	repairedKind
	leaseKind
	kinds
)

const (
	repositoryPattern = repositoriesPrefix + `(?P<repository>.+)/`
	tagPattern        = repositoryPattern + `_manifests/tags/(?P<tag>\w[\w.-]*)/`
	digestPathPattern = `(?P<algorithm>\w+)/(?P<hex>\w+)`
	digestNamePattern = `(?P<algorithm>\w+)-(?P<hex>\w+)`
	hashPattern       = `[0-9a-f]{40}`
	imagePattern      = hashPattern + `-` + hashPattern + `-[a-z0-9]+-[0-9a-f]+`
	randomPattern     = `[A-Z2-7]{26,}`
)

// keyShapes are the only keys that a prune may delete. Each has a part that is cheap to look for.
var keyShapes = [kinds]struct {
	part    string
	pattern *regexp.Regexp
}{
	tagKind:        {"/current/", whole(tagPattern + `current/link`)},
	tagHistoryKind: {"/index/", whole(tagPattern + `index/` + digestPathPattern + `/link`)},
	revisionKind:   {"/revisions/", whole(repositoryPattern + `_manifests/revisions/` + digestPathPattern + `/link`)},
	layerKind:      {"/_layers/", whole(repositoryPattern + `_layers/` + digestPathPattern + `/link`)},
	originKind:     {originsPrefix, whole(originsPrefix + digestNamePattern + `/[0-9a-f]{40}`)},
	blobKind:       {blobsPrefix, whole(blobsPrefix + `(?P<algorithm>\w+)/\w\w/(?P<hex>\w+)/data`)},
	foundKind:      {foundSuffix, whole(damagePrefix + digestNamePattern + `/` + randomPattern + `\.found`)},
	repairedKind:   {repairedSuffix, whole(damagePrefix + digestNamePattern + `/` + randomPattern + `\.repaired`)},
	leaseKind:      {leasesPrefix, whole(leasesPrefix + `(?:(?:write|prune)/` + randomPattern + `|commit/` + imagePattern + `)`)},
}

// These tell the store's own records from stray files.
var (
	commitNoticeShape = whole(commitNotices + imagePattern)
	releaseMarkShape  = whole(releasedPrefix + hashPattern + `(?:-` + hashPattern + `)?-[a-z0-9]+-[0-9a-f]+`)
	leaseShape        = whole(leasesPrefix + `(?:write|prune)/[A-Z2-7]+`)
	snapshotKeyShape  = whole(snapshotsPrefix + hashPattern + `/(?:snapshot|part-\d+)\.json`)
)

func whole(pattern string) *regexp.Regexp { return regexp.MustCompile(`^` + pattern + `$`) }

// parsedKey has the parts that its kind has.
type parsedKey struct {
	kind            keyKind
	repository, tag string
	digest          digest.Digest
}

func parseKey(key string) (parsedKey, bool) {
	for kind, shape := range keyShapes {
		if !strings.Contains(key, shape.part) {
			continue
		}
		match := shape.pattern.FindStringSubmatch(key)
		if match == nil {
			continue
		}
		part := func(name string) string {
			if i := shape.pattern.SubexpIndex(name); i >= 0 {
				return match[i]
			}
			return ""
		}
		parsed := parsedKey{kind: keyKind(kind), repository: part("repository"), tag: part("tag")}
		if part("hex") == "" {
			return parsed, true
		}
		parsed.digest = digest.Digest(part("algorithm") + ":" + part("hex"))
		return parsed, parsed.digest.Validate() == nil && (parsed.kind != blobKind || blobKey(parsed.digest) == key)
	}
	return parsedKey{}, false
}

// foreign reports whether the key is in a repository whose name Repository cannot have given.
func (k parsedKey) foreign() bool {
	if hash, long := strings.CutPrefix(k.repository, "long_name/"); long {
		return digest.SHA256.Validate(hash) != nil
	}
	if k.repository == "" {
		return false
	}
	_, ours := ParseRepository(k.repository)
	return !ours
}
