package store

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/layout"
)

func FuzzHold(f *testing.F) {
	d := digest.FromString("image")
	for _, tag := range []string{"", "sha256-" + d.Encoded(), "sha256-" + d.Encoded() + ".sig", "../../x"} {
		f.Add(fmt.Appendf(nil, `{"reference":"nginx","digest":%q,"holder":"../A","omitted":[%[1]q],`+
			`"attachments":[{"subject":%[1]q,"digest":%[1]q,"tag":%q}]}`, d, tag))
	}
	f.Add(fmt.Appendf(nil, `{"reference":"nginx","digest":%q,"attachments":[null]}`, d))
	f.Add(fmt.Appendf(nil, `{"digest":%q}`, d))
	f.Fuzz(func(t *testing.T, data []byte) {
		hold, valid := parseHold(data)
		if !valid {
			return
		}
		keys, ref := []string{hold.Key(), layout.ManifestLink(hold.Reference, hold.Digest)}, hold.Reference
		for _, attachment := range hold.Attachments {
			keys = append(keys, layout.Blob(attachment.Digest))
			if ref.Tag = attachment.Tag; ref.Tag != "" {
				keys = append(keys, layout.TagLink(ref))
			}
		}
		for _, key := range keys {
			require.True(t, fs.ValidPath(key), key)
		}
		require.Equal(t, 5, strings.Count(hold.Key(), "/"))

		written, err := json.Marshal(hold)
		if err == nil { // some time zones can be read but not written
			again, valid := parseHold(written)
			require.True(t, valid)
			require.Equal(t, hold.Key(), again.Key())
		}
	})
}
