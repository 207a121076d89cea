package dockerconfig

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/imagevault/imagevault/internal/imageref"
)

// hubServer is the key under which Docker keeps Docker Hub's credentials.
const hubServer = "https://index.docker.io/v1/"

// config is one file. Its entries are decoded when they are needed, so that a broken one does not affect the others.
type config struct {
	name string
	// isDocker is true for Docker's own config. Docker ignores the path in a key, and Podman does not.
	isDocker bool

	Auths       map[string]json.RawMessage `json:"auths"`
	CredHelpers map[string]string          `json:"credHelpers"`
	CredsStore  string                     `json:"credsStore"`
}

func parse(name string, data []byte, isDocker bool) (config, error) {
	c := config{name: name, isDocker: isDocker}
	data, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data)
	if err == nil {
		err = json.NewDecoder(bytes.NewReader(data)).Decode(&c)
	}
	if err == nil || errors.Is(err, io.EOF) { // Docker takes an empty file
		return c, nil
	}
	// The decoder's messages quote the file, so only their position is used.
	line := func(offset int64) int { return 1 + bytes.Count(data[:max(offset-1, 0)], []byte("\n")) }
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return c, fmt.Errorf("%s is not a Docker config: line %d has a value of the wrong type", name, line(wrong.Offset))
	}
	if wrong, ok := errors.AsType[*json.SyntaxError](err); ok {
		return c, fmt.Errorf("%s is not valid JSON at line %d", name, line(wrong.Offset))
	}
	return c, fmt.Errorf("%s is not valid JSON: it ends too early", name)
}

// scope is the images that a key is for.
type scope struct{ host, path string }

// parseKey reads a key such as "quay.io/acme". In a URL, the path is that of the API and not of a repository.
func parseKey(key string) scope {
	_, address, isURL := strings.Cut(key, "://")
	if !isURL {
		address = key
	}
	host, path, _ := strings.Cut(strings.TrimSuffix(address, "/"), "/")
	if isURL || path == "v1" || path == "v2" {
		path = ""
	}
	return scope{imageref.CanonicalHost(host), path}
}

// keysFor returns the keys of the entries for a repository, the most specific first.
func (c config) keysFor(wanted scope) []string {
	const otherPath = -1
	rank := func(key string) int {
		if path := parseKey(key).path; path == "" || strings.HasPrefix(wanted.path+"/", path+"/") {
			return len(path)
		}
		return otherPath
	}
	keys := slices.DeleteFunc(keysOf(c.Auths, wanted.host), func(key string) bool { return !c.isDocker && rank(key) == otherPath })
	slices.SortStableFunc(keys, func(a, b string) int { return cmp.Compare(rank(b), rank(a)) })
	return keys
}

// keysOf returns the keys that name a host, under any of its spellings.
func keysOf[V any](entries map[string]V, host string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(entries)), func(key string) bool {
		// Docker keeps the tokens of its web sign-in below Hub's key. They are not for the registry.
		return parseKey(key).host != host || key == hubServer+"access-token" || key == hubServer+"refresh-token"
	})
}

func (c config) credential(key string) (authn.AuthConfig, error) {
	var credential authn.AuthConfig
	if json.Unmarshal(c.Auths[key], &credential) != nil {
		return authn.AuthConfig{}, fmt.Errorf(`%s has a broken entry for %s: it needs an "auth" with USER:PASSWORD in base64`, c.name, parseKey(key).host)
	}
	credential.Auth = ""                                                     // it has been decoded into the other fields
	credential.Password = strings.TrimRight(credential.Password, "\r\n\x00") // as left by echo | base64
	return credential, nil
}

// helperFor returns the credential helper for a host, if there is one, and the names under which it may know the host.
// A helper compares those as text, so the spellings that the config lists come first.
func (c config) helperFor(host string) (helper string, servers []string) {
	helper = c.CredsStore
	if keys := keysOf(c.CredHelpers, host); len(keys) > 0 {
		helper, servers = c.CredHelpers[keys[0]], keys[:1]
	}
	usual := host
	if host == imageref.DockerHub {
		usual = hubServer
	}
	for _, key := range append(keysOf(c.Auths, host), usual) {
		if parseKey(key).path == "" && !slices.Contains(servers, key) {
			servers = append(servers, key)
		}
	}
	return helper, servers
}
