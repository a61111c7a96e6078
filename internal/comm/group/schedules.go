package group

// ScheduleCalls returns how many calls each of the users' schedules has run on the engines of the group and its subgroups.
func (g *Group) ScheduleCalls() map[string]int64 { return g.engines.Files.Calls() }
