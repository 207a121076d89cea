package main

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/work"
	"github.com/imagevault/imagevault/test/lab"
	"github.com/imagevault/imagevault/test/wire"
)

func TestExportListAndRestoreThroughABucket(t *testing.T) {
	isolate(t)
	useBucket(t)
	origin, target := lab.StartRegistry(t), lab.StartRegistry(t)
	image := origin.Host + "/shop:v1"
	digest := lab.PushIndex(t, image)

	stdout, _, err := execute(t, "", "export", image)
	require.NoError(t, err)
	assert.Contains(t, stdout, image+" "+digest)

	origin.Stop()
	_, stderr, err := execute(t, "", "export", image)
	require.NoError(t, err)
	assert.Contains(t, stderr, "kept the copy that the store already has")

	stdout, _, err = execute(t, "", "list", "-o", "json")
	require.NoError(t, err)
	var listed []struct{ Reference, Digest, Repository string }
	require.NoError(t, json.Unmarshal([]byte(stdout), &listed))
	require.Len(t, listed, 1)
	assert.Equal(t, image, listed[0].Reference)

	restored := target.Host + "/back/" + listed[0].Repository + ":v1"
	stdout, _, err = execute(t, "", "restore", "--to", "http://"+target.Host+"/back")
	require.NoError(t, err)
	assert.Equal(t, restored+" "+digest+"\n", stdout)
	assert.Equal(t, digest, lab.Pull(t, restored))

	_, stderr, err = execute(t, "", "restore", "--to", target.Host, origin.Host+"/shop:v2")
	assert.EqualError(t, err, "1 of 1 images failed")
	assert.Contains(t, stderr, "not in the store")
}

func TestExportGoesOnPastBadLines(t *testing.T) {
	isolate(t)
	host := lab.StartRegistry(t).Host
	lab.PushImage(t, host+"/shop:latest")
	list := "\uFEFF# ours\r\n" + host + "/shop\r\n\r\nshop:\r\n" + host + "/absent # gone\r\n" + host + "/shop:latest"

	stdout, stderr, err := execute(t, list, "export", "-f", "-")
	assert.EqualError(t, err, "2 of 3 images failed")
	assert.Equal(t, 1, strings.Count(stdout, "\n"))
	assert.Contains(t, stderr, `-:4: invalid image "shop:"`)
	assert.Contains(t, stderr, "does not have absent:latest")

	stdout, _, err = execute(t, "", "list", "--store", defaultStore)
	require.NoError(t, err)
	assert.Regexp(t, `/shop:latest +sha256:\w{12} .* linux/amd64 +command-line +\S+ +the command line\n`, stdout)
}

func TestExportReadsEveryFile(t *testing.T) {
	isolate(t)
	host := lab.StartRegistry(t).Host
	for _, name := range []string{"first", "second"} {
		image := host + "/" + name + ":v1"
		lab.PushImage(t, image)
		require.NoError(t, os.WriteFile(name, []byte(image), 0o600))
	}
	_, stderr := succeed(t, "export", "-f", "first", "-f", "second")
	assert.Contains(t, stderr, "\n2 images, ")
}

func TestExportOfChosenPlatforms(t *testing.T) {
	isolate(t)
	image := lab.StartRegistry(t).Host + "/shop:v1"
	lab.PushIndex(t, image)

	_, stderr, err := execute(t, "", "export", "--platform", "linux/arm64,linux/s390x", image)
	require.NoError(t, err, stderr)
	stdout, _, err := execute(t, "", "list")
	require.NoError(t, err)
	assert.Regexp(t, ` linux/arm64 +command-line`, stdout)
}

func TestLoginsComeFromDockersAndPodmansConfigs(t *testing.T) {
	isolate(t)
	origin := lab.StartRegistry(t)
	digest := lab.PushImage(t, origin.Host+"/shop:v1")
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: origin.Host})
	guarded := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password == "right" {
			proxy.ServeHTTP(w, r)
		} else {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	defer guarded.Close()
	host := guarded.Listener.Addr().String()
	lab.PushImage(t, origin.Host+"/shop:v2")
	auths := func(password string) string {
		return `{"auths":{"` + host + `":{"username":"u","password":"` + password + `"}}}`
	}
	t.Setenv("REGISTRY_AUTH_FILE", "podman.json")
	configure := func(dockers, podmans string) {
		require.NoError(t, os.WriteFile("config.json", []byte(dockers), 0o600))
		require.NoError(t, os.WriteFile("podman.json", []byte(podmans), 0o600))
	}
	const missingHelper = `{"credsStore": "absent"}`
	const cause = `config.json names a credential helper that is not installed: "docker-credential-absent"`

	for dockers, podmans := range map[string]string{auths("right"): "{}", auths("expired"): auths("right"), missingHelper: auths("right")} {
		configure(dockers, podmans)
		for _, args := range [][]string{{"export", host + "/shop:v1", host + "/shop:v2"}, {"restore", "--to", host}} {
			stdout, stderr := succeed(t, args...)
			assert.Contains(t, stdout, digest)
			assert.NotContains(t, stderr, "kept the copy")
			assert.Equal(t, dockers == missingHelper, strings.Count(stderr, cause) == 1, stderr)
		}
	}
	configure(missingHelper, "{}")
	for _, args := range [][]string{{"export", host + "/shop:v3"}, {"restore", "--to", host}} {
		_, stderr, err := execute(t, "", args...)
		assert.Error(t, err)
		assert.Regexp(t, "failed .*HTTP 401.*; credentials may be missing because "+cause, stderr)
	}
}

func TestMistakesCreateNoStore(t *testing.T) {
	isolate(t)
	for command, says := range map[string]string{
		"list":                               "there is no store",
		"list -o yaml":                       "want table or json",
		"list --store gs://images":           "want a directory, s3://",
		"restore --to 127.0.0.1:1":           "there is no store",
		"restore":                            "--to needs",
		"restore --to account":               "--to needs",
		"restore --to 127.0.0.1:1/Upper":     "--to needs",
		"restore --original-names --flatten": "--flatten needs --to",
		"restore --original-names --to a:1":  "none of the others can be",
		"restore --archive a -o kustomize":   "none of the others can be",
		"restore --map quay.io":              "--map needs FROM=TO",
		"restore --to 127.0.0.1:1 -o json":   "want text or kustomize",
		"export":                             "nothing to export",
		"export shop:":                       "nothing to export",
		"export --platform arm64 [::1]:1/a":  "invalid platform",
		"export -f missing":                  "no such file",
		"export --store= 127.0.0.1:1/shop":   `"--store" flag: it is empty`,
		"export --stor x":                    "see imagevault export --help",
		"prune nginx":                        `prune takes no arguments, but got "nginx"`,
		"forget":                             "nothing to forget",

		"list --store AccountKey=k;BlobEndpoint=http://127.0.0.1:1": "is an Azure connection string",
		"restore --archive a --snapshot=":                           "it is empty",
		"restore --archive a --snapshot s nginx":                    "not both",
		"restore --archive a --namespace shop":                      "needs --snapshot",
		"export --s3-trusted-ca ca.crt 127.0.0.1:1/shop":            "S3 seems meant",
		"export --store s3:/images 127.0.0.1:1/shop":                "S3 seems meant",
		"export --s3-endpoint http://127.0.0.1:1 127.0.0.1:1/shop":  "S3 seems meant",
	} {
		_, _, err := execute(t, "", strings.Fields(command)...)
		assert.ErrorContains(t, err, says, command)
		assert.NoDirExists(t, defaultStore, command)
	}
}

func TestPlainHTTPIsForLoopbackAndNamedHosts(t *testing.T) {
	allowed := plainHTTP([]string{"images.test:5000"})
	for host, want := range map[string]bool{
		"images.test:5000": true, "localhost": true, "127.0.0.2:80": true, "[::1]:5000": true,
		"images.test": false, "10.0.0.1:5000": false, "localhost.images.test": false,
	} {
		assert.Equal(t, want, allowed(host), host)
	}
}

func TestWithdrawThatReachesNoClusterPrintsNoResult(t *testing.T) {
	t.Setenv("KUBECONFIG", filepath.Join(t.TempDir(), "none"))
	stdout, _, err := execute(t, "", "withdraw", "--server", "http://127.0.0.1:1")
	assert.ErrorContains(t, err, "connection refused")
	assert.Empty(t, stdout)
}

func TestJobSucceedsWheneverItAnswers(t *testing.T) {
	orderPath, reportPath := filepath.Join(t.TempDir(), "order"), filepath.Join(t.TempDir(), "report")
	require.ErrorContains(t, runJob(t.Context(), orderPath, reportPath, io.Discard), "read the order")

	order, err := wire.Order{Task: wire.Export, Store: backend.Location{Directory: t.TempDir()}}.Encode()
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(orderPath, order, 0o600))
	require.NoError(t, runJob(t.Context(), orderPath, reportPath, io.Discard))
	data, err := os.ReadFile(reportPath)
	require.NoError(t, err)
	report, err := wire.DecodeReport(data)
	require.NoError(t, err)
	assert.Equal(t, work.StoreChanged, report.Fault.Reason)
}
