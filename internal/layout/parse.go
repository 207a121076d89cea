package layout

import (
	"encoding/hex"
	"regexp"
	"strings"

	"github.com/opencontainers/go-digest"
)

// Kind is a kind of object that a prune may delete.
type Kind int

// The kinds are in the order in which a prune deletes them: links before their targets, and a damage
// mark after its blob. NumKinds counts them.
const (
	KindTagLink Kind = iota
	KindTagHistoryLink
	KindManifestLink
	KindBlobLink
	KindOrigin
	KindBlob
	KindDamageFound
	KindDamageRepaired
	KindLease // includes commit notices
	NumKinds
)

const (
	repositoryPattern = RepositoriesPrefix + `(?P<repository>.+)/`
	tagPattern        = repositoryPattern + `_manifests/tags/(?P<tag>\w[\w.-]*)/`
	digestPathPattern = `(?P<algorithm>\w+)/(?P<hex>\w+)`
	digestNamePattern = `(?P<algorithm>\w+)-(?P<hex>\w+)`
	hashPattern       = `[0-9a-f]{40}`
	imagePattern      = hashPattern + `-` + hashPattern + `-[a-z0-9]+-[0-9a-f]+`
	randomPattern     = `[A-Z2-7]{26,}`
)

// kindPatterns match the only keys that a prune may delete. The substring is a cheap test that
// spares most runs of the regular expression.
var kindPatterns = [NumKinds]struct {
	substring string
	pattern   *regexp.Regexp
}{
	KindTagLink:        {"/current/", anchored(tagPattern + `current/link`)},
	KindTagHistoryLink: {"/index/", anchored(tagPattern + `index/` + digestPathPattern + `/link`)},
	KindManifestLink:   {"/revisions/", anchored(repositoryPattern + `_manifests/revisions/` + digestPathPattern + `/link`)},
	KindBlobLink:       {"/_layers/", anchored(repositoryPattern + `_layers/` + digestPathPattern + `/link`)},
	KindOrigin:         {OriginsPrefix, anchored(OriginsPrefix + digestNamePattern + `/` + hashPattern)},
	KindBlob:           {BlobsPrefix, anchored(BlobsPrefix + `(?P<algorithm>\w+)/\w\w/(?P<hex>\w+)/data`)},
	KindDamageFound:    {FoundSuffix, anchored(DamagePrefix + digestNamePattern + `/` + randomPattern + `\.found`)},
	KindDamageRepaired: {RepairedSuffix, anchored(DamagePrefix + digestNamePattern + `/` + randomPattern + `\.repaired`)},
	KindLease:          {LeasesPrefix, anchored(LeasesPrefix + `(?:(?:write|prune)/` + randomPattern + `|commit/` + imagePattern + `)`)},
}

// These patterns tell the store's own records from stray files, such as the .DS_Store and ._* of macOS.
var (
	holdPattern         = anchored(HoldsPrefix + `(` + hashPattern + `)/(` + hashPattern + `)/(\w+)-([0-9a-f]+)/([a-z0-9_-]*)\.json`)
	commitNoticePattern = anchored(CommitNoticesPrefix + imagePattern)
	releaseMarkPattern  = anchored(ReleaseMarksPrefix + hashPattern + `(?:-` + hashPattern + `)?-[a-z0-9]+-[0-9a-f]+`)
	leasePattern        = anchored(LeasesPrefix + `(?:write|prune)/[A-Z2-7]+`)
	snapshotJSONPattern = anchored(SnapshotsPrefix + hashPattern + `/(?:snapshot|part-\d+)\.json`)
)

var escapedByte = regexp.MustCompile(`_[0-9a-f]{2}`)

func anchored(pattern string) *regexp.Regexp { return regexp.MustCompile(`^` + pattern + `$`) }

// Key is a parsed key. The fields that its kind does not have are empty.
type Key struct {
	Kind Kind
	// Repository is the name as stored.
	Repository string
	Tag        string
	Digest     digest.Digest
}

// Parse parses a key of one of the Kinds. It returns false for any other key.
func Parse(key string) (Key, bool) {
	for kind, candidate := range kindPatterns {
		if !strings.Contains(key, candidate.substring) {
			continue
		}
		match := candidate.pattern.FindStringSubmatch(key)
		if match == nil {
			continue
		}
		group := func(name string) string {
			if i := candidate.pattern.SubexpIndex(name); i >= 0 {
				return match[i]
			}
			return ""
		}
		parsed := Key{Kind: Kind(kind), Repository: group("repository"), Tag: group("tag")}
		if group("hex") == "" {
			return parsed, true
		}
		parsed.Digest = digest.Digest(group("algorithm") + ":" + group("hex"))
		return parsed, parsed.Digest.Validate() == nil && (parsed.Kind != KindBlob || Blob(parsed.Digest) == key)
	}
	return Key{}, false
}

// Foreign reports whether the key is in a repository that another program must have written, because
// Repository never returns its name.
func (k Key) Foreign() bool {
	if _, long := ParseLongName(k.Repository); long || k.Repository == "" {
		return false
	}
	_, ours := ParseRepository(k.Repository)
	return !ours
}

// ParseHold parses the key of a hold. The holder is empty if its name was too long for the key.
func ParseHold(key string) (id ImageID, holder string, ok bool) {
	match := holdPattern.FindStringSubmatch(key)
	if match == nil {
		return ImageID{}, "", false
	}
	if !strings.HasPrefix(match[5], "__") {
		holder = escapedByte.ReplaceAllStringFunc(match[5], func(escaped string) string {
			decoded, _ := hex.DecodeString(escaped[1:]) // the pattern allows only hex digits
			return string(decoded)
		})
	}
	id = ImageID{match[1], match[2], digest.Digest(match[3] + ":" + match[4])}
	return id, holder, id.Digest.Validate() == nil
}

// ParseCommitNotice returns the ReferenceMark of the image that a commit notice is about.
func ParseCommitNotice(key string) (referenceMark string, ok bool) {
	return ReleaseMarksPrefix + strings.TrimPrefix(key, CommitNoticesPrefix), commitNoticePattern.MatchString(key)
}

// MarkRepository returns the repository hash in the key of a release mark, which must be valid.
func MarkRepository(mark string) string { return mark[len(ReleaseMarksPrefix):][:hashLength] }

// TagOfHistoryLink returns the key of the tag whose history has a link.
func TagOfHistoryLink(link Key) string {
	return RepositoriesPrefix + link.Repository + "/_manifests/tags/" + link.Tag + "/current/link"
}

// MarkDigest returns the digest in the key of a release mark or a commit notice, which must be valid.
func MarkDigest(key string) digest.Digest {
	parts := strings.Split(key, "-")
	return digest.Digest(strings.Join(parts[len(parts)-2:], ":"))
}

// IsReleaseMark reports whether key is that of a release mark.
func IsReleaseMark(key string) bool { return releaseMarkPattern.MatchString(key) }

// IsLease reports whether key is that of a writer's or a prune's lease.
func IsLease(key string) bool { return leasePattern.MatchString(key) }

// IsSnapshotJSON reports whether key is that of a snapshot's record or of one of its parts.
func IsSnapshotJSON(key string) bool { return snapshotJSONPattern.MatchString(key) }
