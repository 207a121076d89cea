package compat

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/test/lab"
	"github.com/imagevault/imagevault/test/release"
)

var (
	minio    = lab.Shared(lab.StartMinIO)
	registry = lab.Shared(lab.StartRegistry)

	builtCheckout = lab.Shared(func(t lab.T) *release.Tree {
		tree := checkout(t)
		tree.Program = filepath.Join(t.TempDir(), "imagevault")
		if err := tree.Build("dev"); err != nil {
			t.Fatalf("%v", err)
		}
		return &tree
	})
)

// backends give the flags that choose a new store.
var backends = map[string]func(*testing.T) []string{
	"directory": func(t *testing.T) []string { return []string{"--store", t.TempDir()} },
	"bucket": func(t *testing.T) []string {
		return []string{"--store", "s3://" + minio(t).NewBucket(t), "--s3-endpoint", minio(t).Endpoint}
	},
}

// program is one version of imagevault, on one store.
type program struct {
	t     *testing.T
	path  string
	store []string
}

func (p program) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(p.t.Context(), p.path, slices.Concat(args, p.store)...)
	// The developer's own credentials and settings stay out.
	cmd.Env = []string{"HOME=" + p.t.TempDir(), "AWS_ACCESS_KEY_ID=" + lab.AccessKey, "AWS_SECRET_ACCESS_KEY=" + lab.SecretKey}
	return cmd
}

func (p program) run(args ...string) []byte {
	p.t.Helper()
	return outputOf(p.t, p.command(args...))
}

// images has the digest of each reference.
type images map[string]string

// asStored is a reference as `restore` and `serve` name it.
func asStored(reference string) string { return strings.Replace(reference, ":", "__", 1) }

// requireWhole has the program verify the store, and pulls every byte of each image from its restore and its registry.
func (p program) requireWhole(want images) {
	t := p.t
	t.Helper()
	p.run("verify")
	// A new registry has no blob that would let a restore skip one.
	target, served := lab.StartRegistry(t), lab.Serve(t, p.path, p.store...)
	defer target.Stop()
	defer served.Stop()
	p.run("restore", "--to", target.Host)
	for reference, digest := range want {
		require.Equal(t, digest, lab.Pull(t, target.Host+"/"+asStored(reference)), "restored %s", reference)
		require.Equal(t, digest, lab.Pull(t, served.Host+"/"+asStored(reference)), "served %s", reference)
	}
}

// stall is a proxy for the registry that withholds the body of one blob until end is called.
type stall struct {
	host    string
	reached chan struct{}
	end     func()
}

func newStall(t *testing.T, blob string) stall {
	reached, ended := make(chan struct{}), make(chan struct{})
	reach := sync.OnceFunc(func() { close(reached) })
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: registry(t).Host})
	proxy.FlushInterval = -1 // send the headers at once, since an export's timeout for them is shorter than for a body
	proxy.ModifyResponse = func(response *http.Response) error {
		if response.Request.Method == http.MethodGet && strings.HasSuffix(response.Request.URL.Path, blob) {
			reach()
			response.Body = lateBody{response.Body, ended}
		}
		return nil
	}
	server := httptest.NewServer(proxy)
	t.Cleanup(server.Close)
	end := sync.OnceFunc(func() { close(ended) })
	t.Cleanup(end)
	return stall{server.Listener.Addr().String(), reached, end}
}

type lateBody struct {
	io.ReadCloser
	start <-chan struct{}
}

func (b lateBody) Read(p []byte) (int, error) {
	<-b.start
	return b.ReadCloser.Read(p)
}
