<!--
  dialwatch for FreeSWITCH, with mod_curl. Put it before the extensions that bridge to a gateway, in every context that
  has one, and set dialwatch_address (127.0.0.1:9465) and dialwatch_token (the serve.switch_token) in vars.xml.

  A forward that bridges straight to a gateway passes no extension, so forward with `transfer`, or through loopback/.
  Only the answer {"allow": false} refuses a call. After any other answer, or none, the call goes on.
-->
<include>
  <!--
    The gate is asked about each name that the records may give the line. A caller that was admitted by its address has
    no user_name: it is its From user, or else the gateway or profile that it came by. rdnis is a line that forwards.
  -->
  <extension name="dialwatch_names" continue="true">
    <condition field="${user_name}" expression="^.+$">
      <action application="set" inline="true" data="dialwatch_names=subscriber=${url_encode(${user_name})}"/>
      <anti-action application="set" inline="true"
                   data="dialwatch_names=subscriber=${url_encode(${sip_from_user})}&amp;subscriber=${url_encode(${sip_gateway})}&amp;subscriber=${url_encode(${sofia_profile_name})}&amp;subscriber=${url_encode(${accountcode})}"/>
    </condition>
  </extension>
  <!-- The caller id that the call will show, as in its record. -->
  <extension name="dialwatch_caller_id" continue="true">
    <condition field="${effective_caller_id_number}" expression="^.+$">
      <action application="set" inline="true" data="dialwatch_caller_id=${url_encode(${effective_caller_id_number})}"/>
      <anti-action application="set" inline="true" data="dialwatch_caller_id=${url_encode(${caller_id_number})}"/>
    </condition>
  </extension>
  <extension name="dialwatch">
    <condition field="${curl(http://switch:${url_encode($${dialwatch_token})}@$${dialwatch_address}/v1/gate?${dialwatch_names}&amp;subscriber=${url_encode(${rdnis})}&amp;subscriber=${url_encode(${caller_id_number})}&amp;caller_id=${dialwatch_caller_id}&amp;account=${url_encode(${accountcode})}&amp;peer=${url_encode(${destination_number})} timeout 1)}"
               expression="allow.:false">
      <action application="hangup" data="CALL_REJECTED"/>
    </condition>
  </extension>
</include>
