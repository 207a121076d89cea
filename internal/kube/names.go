package kube

import (
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"strings"

	"github.com/imagevault/imagevault/internal/imageref"
)

var invalidInName = regexp.MustCompile(`[^a-z0-9]*[^a-z0-9.][^a-z0-9]*|\.{2,}`)

// ImageName names the ClusterImage of a reference in a store: a readable part and a hash. It is at
// most 63 characters long, and is never parsed.
func ImageName(store string, ref imageref.Ref) string {
	readable := invalidInName.ReplaceAllString(strings.ToLower(ref.String()), "-")
	readable = strings.Trim(readable[:min(len(readable), 46)], "-.")
	return strings.TrimPrefix(readable+"-", "-") + Hash(store, ref.String())
}

// Hash is a short fingerprint of some texts that fits in a name or a label.
func Hash(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:8])
}
