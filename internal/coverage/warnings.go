package coverage

import (
	"fmt"
	"strings"
)

// Warnings returns a sentence or two for each thing that the counts do not show. They may quote a tenant or a registry.
func Warnings(c *Coverage) (warnings []string) {
	add := func(format string, args ...any) { warnings = append(warnings, fmt.Sprintf(format, args...)) }
	var forbidden []string
	for _, unread := range c.WithoutPods.Unread {
		if unread.Forbidden {
			forbidden = append(forbidden, unread.Name)
		} else {
			add("The images of %s are not counted: %s", unread.Name, unread.Message)
		}
	}
	if len(forbidden) > 0 {
		add("You may not list %s, so their images are not counted.", strings.Join(forbidden, ", "))
	}
	if pause := c.PauseImages; pause != nil && len(pause.Known)+len(pause.BuiltIn) == 0 {
		add("No pause image is known, and no pod starts without one. Add the sandbox image of your nodes' runtime to the chart's additionalImages.")
	}
	if len(c.Forbidden) > 0 {
		add("You may not list %s, so workloads may be held back that are not shown. Any recently denied image makes coverage incomplete.",
			strings.Join(c.Forbidden, ", "))
	}
	if !c.Manager.Up() {
		add("No manager is running, so nothing is recorded, exported or rescued.")
	}
	for _, store := range c.UnreadyStores {
		add("ImageStore %s is not ready, so its backups may be out of reach. %s: %s", store.Store, store.Reason, store.Message)
	}
	for _, problem := range c.PolicyProblems {
		add("ImagePolicy %s is not %s. %s: %s", problem.Policy, problem.Condition, problem.Reason, problem.Message)
	}
	for _, damaged := range c.DamagedSnapshots {
		add("The last verification of ImageStore %s found snapshot %s damaged: %s", damaged.Store, damaged.Snapshot, damaged.Message)
	}
	return warnings
}
