package testdb

import "github.com/dblock/dblock/dialect"

// UnusualSessions returns sets of settings that change what a statement means or returns. Each is an argument for WithParameters.
func (e Engine) UnusualSessions() []string {
	mysql := []string{
		`sql_select_limit=0`,
		`sql_select_limit=1&interpolateParams=false`,
		`sql_safe_updates=1`,
		`max_join_size=1`,
		`sql_mode=''&sql_auto_is_null=1&sql_notes=0&div_precision_increment=0&auto_increment_increment=7&lc_messages='de_DE'`,
		`sql_mode='ANSI,TRADITIONAL,HIGH_NOT_PRECEDENCE,NO_UNSIGNED_SUBTRACTION,PAD_CHAR_TO_FULL_LENGTH,NO_AUTO_VALUE_ON_ZERO'`,
		`unique_checks=0&foreign_key_checks=0&default_storage_engine='MyISAM'&sql_buffer_result=1&big_tables=1&low_priority_updates=1`,
		`character_set_connection='latin1'&interpolateParams=false`,
		`charset=gbk&interpolateParams=false`,
		`character_set_results=NULL&max_sort_length=64`,
		`optimizer_switch='derived_merge=off,materialization=off'&columnsWithAlias=true&parseTime=true&multiStatements=true&compress=true`,
	}
	switch e {
	case MySQL:
		return append(mysql,
			`sql_require_primary_key=1&windowing_use_high_precision=0&sql_mode='TIME_TRUNCATE_FRACTIONAL'`,
		)
	case MariaDB:
		return append(mysql,
			`sql_mode='EMPTY_STRING_IS_NULL,STRICT_ALL_TABLES'`,
			`sql_mode='ORACLE'`,
			`sql_mode='MSSQL,TIME_ROUND_FRACTIONAL'&old_mode=''`,
		)
	case Postgres:
		return []string{
			`bytea_output=escape&default_query_exec_mode=exec`,
			`bytea_output=escape&default_query_exec_mode=simple_protocol`,
			`standard_conforming_strings=off&backslash_quote=off&array_nulls=off&transform_null_equals=on&default_query_exec_mode=describe_exec`,
			`client_encoding=LATIN1&DateStyle=German&extra_float_digits=-15&quote_all_identifiers=on&default_query_exec_mode=cache_describe`,
			`plan_cache_mode=force_generic_plan&enable_indexscan=off&enable_nestloop=off&join_collapse_limit=1&from_collapse_limit=1&jit=off`,
			`session_replication_role=replica&row_security=off&check_function_bodies=off&lock_timeout=1&parallel_setup_cost=0&min_parallel_table_scan_size=0`,
		}
	}
	return []string{
		`_pragma=count_changes(1)`,
		`_pragma=reverse_unordered_selects(1)&_pragma=automatic_index(0)&_pragma=case_sensitive_like(1)&_pragma=full_column_names(1)`,
		`_pragma=trusted_schema(0)&_pragma=foreign_keys(1)&_pragma=recursive_triggers(1)&_txlock=deferred&_pragma=busy_timeout(60000)`,
	}
}

// Variants returns the database as it is, and then under each common setting that changes how statements behave.
func (d Database) Variants() []Database {
	variants := []Database{d}
	if d.Engine.Dialect() == dialect.MySQL {
		variants = append(variants,
			d.With("clientFoundRows", "true"),
			d.With("interpolateParams", "false"),
			d.With("sql_mode", "'ANSI_QUOTES,NO_BACKSLASH_ESCAPES,PIPES_AS_CONCAT,STRICT_ALL_TABLES'"),
			d.With("charset", "latin1"),
			d.With("time_zone", "'+05:30'"),
		)
	}

	if d.Engine == MariaDB {
		variants = append(variants, d.With("sql_mode", "'SIMULTANEOUS_ASSIGNMENT'").With("clientFoundRows", "true"))
	}
	if d.Engine == Postgres {
		variants = append(variants,
			d.With("default_query_exec_mode", "simple_protocol"),
			d.With("default_query_exec_mode", "exec"),
		)
	}
	return variants
}
