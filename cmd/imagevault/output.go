package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/google/uuid"

	"github.com/imagevault/imagevault/internal/store"
)

func formatSize(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

// describeHolder says in words what a holder is. A cluster without a name holds images under the UID of kube-system.
func describeHolder(holder string) string {
	switch parts := strings.Split(holder, "/"); {
	case holder == store.CommandLine:
		return "the command line"
	case parts[0] == "snapshot" && len(parts) >= 4: // snapshot/CLUSTER/NAME/UID
		return "snapshot " + parts[len(parts)-2]
	case uuid.Validate(holder) == nil:
		return fmt.Sprintf("unnamed cluster %.8s", holder)
	}
	return "cluster " + holder
}

func checkTableOrJSON(output string) error {
	if output != "table" && output != "json" {
		return fmt.Errorf("invalid output %q: want table or json", output)
	}
	return nil
}

func printJSON(out io.Writer, value any) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}
