package main

import (
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/test/lab"
)

// offlineCosign returns a function that runs the real cosign. Whatever it sends beyond loopback goes to a proxy
// that fails the test.
func offlineCosign(t *testing.T) func(args ...string) (string, error) {
	program, home := lab.Tool(t, "cosign"), t.TempDir()
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t.Errorf("cosign tried to reach %s", r.Host)
		w.WriteHeader(http.StatusForbidden)
	}))
	t.Cleanup(proxy.Close)
	return func(args ...string) (string, error) {
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Env = []string{
			"HOME=" + home, "COSIGN_PASSWORD=", "HTTP_PROXY=" + proxy.URL, "HTTPS_PROXY=" + proxy.URL,
			// With a log's key of its own, cosign does not fetch Sigstore's.
			"SIGSTORE_REKOR_PUBLIC_KEY=cosign.pub",
		}
		output, err := cmd.CombinedOutput()
		return string(output), err
	}
}

func TestCosignVerifiesRestoredImages(t *testing.T) {
	isolate(t)
	cosign := offlineCosign(t)
	run := func(args ...string) string {
		output, err := cosign(args...)
		require.NoError(t, err, output)
		return output
	}
	run("generate-key-pair")
	require.NoError(t, os.WriteFile("root.json", []byte(`{"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1"}`), 0o600))
	forms := map[string]struct{ sign, verify, tagSuffix string }{
		"tag":    {"--new-bundle-format=false", "--new-bundle-format=false", ".sig"},
		"bundle": {"--new-bundle-format=true", "--trusted-root=root.json", ""}, // a referrer, which the stock registry lists under a fallback tag
	}
	origin, target := lab.StartRegistry(t), lab.StartRegistry(t)
	index := lab.RandomIndex(t, "linux/amd64", "linux/arm64")
	signed := lab.Push(t, target.Host+"/unsigned:v1", index)
	for repository, form := range forms {
		image := origin.Host + "/" + repository + ":v1"
		lab.Push(t, image, index)
		run("sign", "--key=cosign.key", "--use-signing-config=false", "--tlog-upload=false", form.sign, image+"@"+signed)
		succeed(t, "export", image)
	}
	origin.Stop()
	succeed(t, "restore", "--map", origin.Host+"="+target.Host+"/back")

	for repository, form := range forms {
		verify := []string{"verify", "--key=cosign.pub", "--insecure-ignore-tlog", form.verify}
		restored := target.Host + "/back/" + repository
		assert.Contains(t, run(append(verify, restored+":v1")...), signed)
		listed, err := name.NewRepository(restored)
		require.NoError(t, err)
		tags, err := remote.List(listed)
		require.NoError(t, err)
		assert.ElementsMatch(t, []string{"v1", strings.Replace(signed, ":", "-", 1) + form.tagSuffix}, tags)

		output, err := cosign(append(verify, target.Host+"/unsigned:v1")...)
		assert.Error(t, err)
		assert.Contains(t, output, "no signatures found")
	}
}
