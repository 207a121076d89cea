package imageref

import "strings"

// DockerHub is the host of a name that has none.
const DockerHub = "docker.io"

// CanonicalHost gives all spellings of one registry the same name. It is for comparing hosts, not for storing them.
func CanonicalHost(host string) string {
	switch host = strings.TrimSuffix(strings.ToLower(host), ":443"); host {
	case "index.docker.io", "registry-1.docker.io", "registry.hub.docker.com":
		return DockerHub
	}
	return host
}
