package simulation

import (
	"fmt"
	"maps"
	mathrand "math/rand"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"testing"

	"github.com/google/go-containerregistry/pkg/crane"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/test/lab"
)

var registry = lab.Shared(lab.StartRegistry)

// upstream is the registries, and the truth about what their tags have meant.
type upstream struct {
	t      *testing.T
	random *rand.Rand
	// open and private are tags of two repositories, and mirror is one for single-platform copies of the open ones.
	open, private []imageref.Ref
	mirror        imageref.Ref

	current map[imageref.Ref]digest.Digest
	history map[imageref.Ref][]digest.Digest
	// runs has the image that a node runs for each digest that was ever pushed, by repository@digest.
	runs    map[imageref.Ref]v1.Image
	deleted map[imageref.Ref]bool
}

func newUpstream(t *testing.T, random *rand.Rand, prefix string) *upstream {
	u := &upstream{
		t: t, random: random, current: map[imageref.Ref]digest.Digest{}, history: map[imageref.Ref][]digest.Digest{},
		runs: map[imageref.Ref]v1.Image{}, deleted: map[imageref.Ref]bool{},
	}
	host, guarded := registry(t).Host, startGuard(t)
	for _, tag := range []string{"a", "b", "c"} {
		u.open = append(u.open, imageref.Ref{Host: host, Path: prefix + "/open", Tag: tag})
	}
	u.private = []imageref.Ref{{Host: guarded, Path: prefix + "/private", Tag: "latest"}}
	// A node reports the name that sorts first, so the copy sorts before or after the original.
	u.mirror = imageref.Ref{Host: host, Path: prefix + pick(random, []string{"/mirror", "/replica"}), Tag: "a"}
	for _, tag := range u.tags() {
		u.pushNew(tag)
	}
	return u
}

// startGuard returns a host that serves the registry only to clients with credentials.
func startGuard(t *testing.T) string {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: registry(t).Host})
	proxy.ErrorHandler = hangUp
	guard := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user == lab.AccessKey && password == lab.SecretKey {
			proxy.ServeHTTP(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="private"`)
		w.WriteHeader(http.StatusUnauthorized)
	}))
	t.Cleanup(guard.Close)
	return guard.Listener.Addr().String()
}

// hangUp keeps a proxy from logging each request of a Job that was killed.
func hangUp(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }

func (u *upstream) tags() []imageref.Ref {
	return slices.Concat(u.open, u.private, []imageref.Ref{u.mirror})
}

// direct is the reference's address without the guard.
func (u *upstream) direct(ref imageref.Ref) string {
	ref.Host = registry(u.t).Host
	return ref.String()
}

func (u *upstream) newImage() v1.Image {
	image, err := random.Image(64, 1, random.WithSource(mathrand.NewSource(u.random.Int64())))
	require.NoError(u.t, err)
	return image
}

func (u *upstream) pushNew(tag imageref.Ref) {
	if tag == u.mirror {
		u.pushCopy()
	} else if image := u.newImage(); u.random.IntN(2) == 0 {
		u.push(tag, image, image)
	} else {
		u.pushIndex(tag, image)
	}
}

// pushTwin gives a tag a new index with the amd64 image of some open tag, its own included.
func (u *upstream) pushTwin(tag imageref.Ref) { u.pushIndex(tag, u.someOpenImage()) }

func (u *upstream) pushCopy() {
	image := u.someOpenImage()
	u.push(u.mirror, image, image)
}

func (u *upstream) someOpenImage() v1.Image {
	tag := pick(u.random, u.open)
	return u.runs[tag.At(u.history[tag][len(u.history[tag])-1])]
}

func (u *upstream) pushIndex(tag imageref.Ref, amd64 v1.Image) {
	entry := func(image v1.Image, architecture string) mutate.IndexAddendum {
		return mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: architecture}}}
	}
	u.push(tag, mutate.AppendManifests(empty.Index, entry(amd64, "amd64"), entry(u.newImage(), "arm64")), amd64)
}

func (u *upstream) push(tag imageref.Ref, artifact lab.Artifact, runs v1.Image) {
	d := digest.Digest(lab.Push(u.t, u.direct(tag), artifact))
	u.current[tag] = d
	u.history[tag] = append(u.history[tag], d)
	u.runs[tag.At(d)] = runs
	u.t.Logf("upstream: %s means %.19s", tag, d)
}

// remove deletes what a tag means, and with it every tag that means the same. An index that has it as its
// image can no longer be pulled either.
func (u *upstream) remove(tag imageref.Ref) {
	d := u.current[tag]
	if d == "" {
		return
	}
	require.NoError(u.t, crane.Delete(u.direct(tag.At(d))))
	gone := map[imageref.Ref]bool{tag.At(d): true}
	for at, image := range u.runs {
		child, err := image.Digest()
		require.NoError(u.t, err)
		if at.At(digest.Digest(child.String())) == tag.At(d) {
			gone[at] = true
		}
	}
	maps.Copy(u.deleted, gone)
	maps.DeleteFunc(u.current, func(other imageref.Ref, meant digest.Digest) bool { return gone[other.At(meant)] })
	u.t.Logf("upstream: %s at %.19s is deleted", tag, d)
}

// resolve returns what a pull of the reference gets, as repository@digest.
func (u *upstream) resolve(ref imageref.Ref) (_ imageref.Ref, found bool) {
	if ref.Digest == "" {
		return ref.At(u.current[ref]), u.current[ref] != ""
	}
	at := ref.At(ref.Digest)
	return at, u.runs[at] != nil && !u.deleted[at]
}

func (u *upstream) requireMeant(tag imageref.Ref, d digest.Digest, where string) {
	tag.Digest = ""
	require.Contains(u.t, u.history[tag], d, fmt.Sprintf("%s gives %s a digest that it never had", where, tag))
}
