// Package layout builds and parses the keys of a store, and does no I/O. docs/store-format.md
// describes the object under each key.
package layout

import (
	"fmt"
	"strings"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/imageref"
)

// The stock registry's part of a store.
const (
	RegistryPrefix     = "docker/registry/v2/"
	BlobsPrefix        = RegistryPrefix + "blobs/"
	RepositoriesPrefix = RegistryPrefix + "repositories/"
)

// imagevault's own part of a store.
const (
	IdentityKey         = "imagevault/store.json"
	ProbeKey            = "imagevault/probe"
	ProbeUploadKey      = "imagevault/probe-upload"
	ReplicaKey          = "imagevault/replica.json"
	HoldsPrefix         = "imagevault/holds/"
	OriginsPrefix       = "imagevault/origins/"
	DamagePrefix        = "imagevault/damage/"
	SnapshotsPrefix     = "imagevault/snapshots/"
	ReleaseMarksPrefix  = "imagevault/released/"
	LeasesPrefix        = "imagevault/leases/"
	WriteLeasesPrefix   = LeasesPrefix + "write/"
	PruneLeasesPrefix   = LeasesPrefix + "prune/"
	CommitNoticesPrefix = LeasesPrefix + "commit/"
	// UploadsDir is where a directory store writes files before it renames them into place.
	UploadsDir = "imagevault/uploads"
)

// ProbeText is the content of ProbeKey and ProbeUploadKey. It is fixed, so that concurrent probes do not
// disturb each other.
const ProbeText = "imagevault can write here\n"

// A damage mark is a pair of objects whose keys differ in these suffixes. Repair adds the second
// object, because a writer may have no right to delete the first, and a listing shows only names.
const (
	FoundSuffix    = ".found"
	RepairedSuffix = ".repaired"
)

// The files in a snapshot's directory.
const (
	SnapshotRecordFile = "snapshot.json"
	// SnapshotFinishedFile is written after the record. It tells a snapshot that has lost its record
	// from one that was never finished.
	SnapshotFinishedFile = "finished"
	// SnapshotPartFiles and SnapshotReleaseFiles are patterns for path.Match.
	SnapshotPartFiles    = "part-*.json"
	SnapshotReleaseFiles = "released-*"
)

const hashLength = 40

// Hash returns the fixed-length name that stands for a repository, reference, host or holder in a key.
func Hash(text string) string { return digest.FromString(text).Encoded()[:hashLength] }

// Blob returns the key of a layer, config or manifest.
func Blob(d digest.Digest) string {
	return fmt.Sprintf("%s%s/%.2s/%s/data", BlobsPrefix, d.Algorithm(), d.Encoded(), d.Encoded())
}

// BlobLink returns the key that makes a layer or config part of ref's repository.
func BlobLink(ref imageref.Ref, d digest.Digest) string {
	return RepositoriesPrefix + Repository(ref) + "/_layers/" + digestPath(d) + "/link"
}

// ManifestsPrefix returns the prefix of the manifest links and tags of ref's repository.
func ManifestsPrefix(ref imageref.Ref) string {
	return RepositoriesPrefix + Repository(ref) + "/_manifests/"
}

// ManifestLink returns the key that makes a manifest part of ref's repository.
func ManifestLink(ref imageref.Ref, d digest.Digest) string {
	return ManifestsPrefix(ref) + "revisions/" + digestPath(d) + "/link"
}

// TagLink returns the key that holds the current digest of ref's tag.
func TagLink(ref imageref.Ref) string {
	return ManifestsPrefix(ref) + "tags/" + ref.Tag + "/current/link"
}

// TagHistoryLink returns the key that records that ref's tag has pointed to d.
func TagHistoryLink(ref imageref.Ref, d digest.Digest) string {
	return ManifestsPrefix(ref) + "tags/" + ref.Tag + "/index/" + digestPath(d) + "/link"
}

// WithTag returns the reference to a tag in ref's repository, without a digest.
func WithTag(ref imageref.Ref, tag string) imageref.Ref {
	return imageref.Ref{Host: ref.Host, Path: ref.Path, Tag: tag}
}

// Origin returns the key that records that ref's host has delivered a blob.
func Origin(ref imageref.Ref, d digest.Digest) string {
	host, _, _ := strings.Cut(ref.Repository(), "/")
	return OriginsPrefix + digestName(d) + "/" + Hash(host)
}

// DamageMarksPrefix returns the prefix of a blob's damage marks.
func DamageMarksPrefix(d digest.Digest) string { return DamagePrefix + digestName(d) + "/" }

// RepositoryHoldsPrefix returns the prefix of the holds in the repository with the given hash.
func RepositoryHoldsPrefix(repositoryHash string) string { return HoldsPrefix + repositoryHash + "/" }

// ReferenceHoldsPrefix returns the prefix of the holds on ref.
func ReferenceHoldsPrefix(ref imageref.Ref) string {
	return RepositoryHoldsPrefix(Hash(ref.Repository())) + Hash(ref.String()) + "/"
}

// Hold returns the key of one holder's hold on a reference and digest.
func Hold(ref imageref.Ref, d digest.Digest, holder string) string {
	return ReferenceHoldsPrefix(ref) + digestName(d) + "/" + holdFile(holder)
}

// holdFile returns the last element of the keys of a holder's holds.
func holdFile(holder string) string { return escapeHolder(holder) + ".json" }

// HeldBy returns a function that reports whether the key of a hold is one of the holder's.
func HeldBy(holder string) func(key string) bool {
	file := "/" + holdFile(holder)
	return func(key string) bool { return strings.HasSuffix(key, file) }
}

// escapeHolder turns any holder into a single file name, which is unique even on a file system that
// ignores case.
func escapeHolder(holder string) string {
	var name strings.Builder
	for _, c := range []byte(holder) {
		if 'a' <= c && c <= 'z' || '0' <= c && c <= '9' || c == '-' {
			name.WriteByte(c)
		} else {
			fmt.Fprintf(&name, "_%02x", c)
		}
	}
	if name.Len()+len(".json") > maxName {
		return "__" + Hash(holder)
	}
	return name.String()
}

// SnapshotPrefix returns the directory of a holder's snapshot.
func SnapshotPrefix(holder string) string { return SnapshotsPrefix + Hash(holder) + "/" }

// SnapshotRecord returns the key of the record of a holder's snapshot.
func SnapshotRecord(holder string) string { return SnapshotPrefix(holder) + SnapshotRecordFile }

// SnapshotPart returns the key of the nth list of a snapshot's images.
func SnapshotPart(holder string, n int) string {
	return fmt.Sprintf("%spart-%d.json", SnapshotPrefix(holder), n)
}

// SnapshotRelease returns the key of the empty object that records that a snapshot released an image.
func SnapshotRelease(holder string, id ImageID) string {
	return SnapshotPrefix(holder) + "released-" + id.RepositoryHash + "-" + digestName(id.Digest)
}

// ImageID identifies a reference and digest by the hashes that appear in keys. It can be derived from
// a listing, and so is known even for a hold that cannot be read.
type ImageID struct {
	RepositoryHash string
	ReferenceHash  string
	Digest         digest.Digest
}

// ID returns the ImageID of a reference and digest.
func ID(ref imageref.Ref, d digest.Digest) ImageID {
	return ImageID{Hash(ref.Repository()), Hash(ref.String()), d}
}

// ManifestMark returns the key of the release mark for the last hold on the digest in its repository.
// All marks share one directory, so that a full disk needs no new block for one.
func (id ImageID) ManifestMark() string {
	return ReleaseMarksPrefix + id.RepositoryHash + "-" + digestName(id.Digest)
}

// ReferenceMark returns the key of the release mark for the last hold on the digest under its reference.
func (id ImageID) ReferenceMark() string { return ReleaseMarksPrefix + id.name() }

// ReleaseMarks returns both ManifestMark and ReferenceMark.
func (id ImageID) ReleaseMarks() []string { return []string{id.ManifestMark(), id.ReferenceMark()} }

// CommitNotice returns the key under which a writer announces that it is linking the image.
func (id ImageID) CommitNotice() string { return CommitNoticesPrefix + id.name() }

func (id ImageID) name() string {
	return id.RepositoryHash + "-" + id.ReferenceHash + "-" + digestName(id.Digest)
}

func digestPath(d digest.Digest) string { return d.Algorithm().String() + "/" + d.Encoded() }
func digestName(d digest.Digest) string { return d.Algorithm().String() + "-" + d.Encoded() }
