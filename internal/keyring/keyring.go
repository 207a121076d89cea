// Package keyring finds an image's credentials in pull secrets, by the kubelet's rules.
package keyring

import (
	"cmp"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/work"
)

// Entry is one credential of a pull secret, and the images that it is for.
type Entry struct {
	host, port, pathPrefix string
	credential             work.Credential
}

// newEntry reads a key such as "https://registry.test/v1/" or "*.example.com:5000/team".
func newEntry(key string, credential work.Credential) (Entry, bool) {
	if !strings.HasPrefix(key, "https://") && !strings.HasPrefix(key, "http://") {
		key = "https://" + key
	}
	address, err := url.Parse(key)
	if err != nil {
		return Entry{}, false
	}
	prefix := address.Path
	if strings.HasPrefix(prefix, "/v1/") || strings.HasPrefix(prefix, "/v2/") {
		prefix = prefix[len("/v1"):]
	}
	return Entry{address.Hostname(), address.Port(), strings.TrimPrefix(prefix, "/"), credential}, true
}

// Credential returns the entry's credential.
func (e Entry) Credential() work.Credential { return e.credential }

func (e Entry) key() string {
	return strings.TrimSuffix(e.host+":"+e.port, ":") + strings.TrimSuffix("/"+e.pathPrefix, "/")
}

func (e Entry) matches(ref imageref.Ref) bool {
	host, repository, _ := strings.Cut(ref.Repository(), "/")
	address := url.URL{Host: host}
	labelMatches := func(glob, label string) bool {
		matched, err := path.Match(glob, label)
		return err == nil && matched
	}
	return e.port == address.Port() && strings.HasPrefix(repository, e.pathPrefix) &&
		slices.EqualFunc(strings.Split(e.host, "."), strings.Split(address.Hostname(), "."), labelMatches)
}

// Lookup returns the distinct credentials that match the image, the most specific first.
func Lookup(entries []Entry, ref imageref.Ref) []work.Credential {
	matching := filter(entries, func(e Entry) bool { return e.matches(ref) })
	if len(matching) == 0 && ref.Host == "docker.io" {
		matching = filter(entries, func(e Entry) bool { return e.key() == "index.docker.io" })
	}
	slices.SortStableFunc(matching, func(a, b Entry) int { return cmp.Compare(b.key(), a.key()) })
	var credentials []work.Credential
	for _, entry := range matching {
		if !slices.Contains(credentials, entry.credential) {
			credentials = append(credentials, entry.credential)
		}
	}
	return credentials
}

func filter(entries []Entry, keep func(Entry) bool) []Entry {
	return slices.DeleteFunc(slices.Clone(entries), func(e Entry) bool { return !keep(e) })
}
